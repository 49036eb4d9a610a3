"""Resident workers: long-running processes that run jobs or the scheduler."""
