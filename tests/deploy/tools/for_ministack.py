"""Take out of a built template the alarms that use metric math, which ministack refuses."""

from pathlib import Path

import yaml


def adapt(project):
    path = Path(project, ".aws-sam/build/template.yaml")
    template = yaml.safe_load(path.read_bytes())
    template["Resources"] = {
        name: resource for name, resource in template["Resources"].items() if is_supported(resource)
    }
    path.write_text(yaml.safe_dump(template, sort_keys=False))


def is_supported(resource):
    properties = resource.get("Properties", {})
    if resource["Type"] == "AWS::CloudFormation::Stack":  # A queue's alarms.
        return set(properties.get("Parameters", ())) != {"Queue", "Topic"}
    return not (resource["Type"] == "AWS::CloudWatch::Alarm" and "Metrics" in properties)


if __name__ == "__main__":
    adapt(".")
