"""Test an app on the real engine, with an in-memory back end and a virtual clock."""

from stoker.admin.status import TimelineEntry
from stoker.testing.assertions import JobRecord
from stoker.testing.driver import Harness, harness

__all__ = ["Harness", "JobRecord", "TimelineEntry", "harness"]
