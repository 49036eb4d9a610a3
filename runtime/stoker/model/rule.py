"""The base class of the job options that turn on a feature."""

from typing import ClassVar


class Rule:
    """An option of a job, such as a unique key or a rate limit."""

    feature: ClassVar[str]
    """The name of the feature that enforces it."""
    key: str = ""
    """A template over the job's parameters, if the rule applies to some calls and not others."""
