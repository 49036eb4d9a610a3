"""Concurrency limits, rate limits and exception throttles."""
