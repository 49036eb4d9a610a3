"""What the options that switch on a feature have in common."""

from typing import ClassVar


class Rule:
    """An option of a job, such as a unique key or a rate limit."""

    feature: ClassVar[str]
    """The name of the feature that enforces it."""
    key: str
    """A template over the job's parameters."""
