"""Stoker beside other job queues, on real PostgreSQL, Redis and SQLite."""
