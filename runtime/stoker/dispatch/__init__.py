"""Enqueueing jobs: one call, many calls, and parked jobs."""
