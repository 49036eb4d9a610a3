"""Finding the resources and conditions that part of a template refers to."""

import re
from typing import Any


def references(value: Any) -> set[str]:
    """Return the names of the resources, parameters and conditions that plain data uses."""
    if isinstance(value, list):
        return set().union(*map(references, value))
    if not isinstance(value, dict):
        return set()
    found = references(list(value.values()))
    for entry in value.items():
        match entry:
            case ("Ref" | "Condition" | "Fn::Condition" | "DependsOn", str(name)):
                found.add(name)
            case ("Fn::If", [str(name), *_]) | ("Fn::GetAtt", str(name) | [str(name), *_]):
                found.add(name.partition(".")[0])
            case ("Fn::Sub", str(text) | [str(text), *_]):
                found.update(re.findall(r"\$\{(\w+)[.}]", text))
            case ("DependsOn", list(names)):
                found.update(map(str, names))
    return found


def without(value: Any, names: set[str]) -> Any:
    """Return plain data without the items of lists that are references to these names."""
    if isinstance(value, dict):
        return {key: without(it, names) for key, it in value.items()}
    if isinstance(value, list):
        kept = (it for it in value if not (len(it) == 1 and references(it) & names))
        return [without(it, names) for it in kept]
    return value
