"""Enqueueing jobs: one call, many calls, and those that wait in the table."""
