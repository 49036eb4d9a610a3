"""Schedules that are made at run time, and so are stored as rows and not defined in code."""
