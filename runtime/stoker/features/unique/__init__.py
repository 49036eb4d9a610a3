"""Unique and debounced jobs, and schedules whose runs must not overlap."""
