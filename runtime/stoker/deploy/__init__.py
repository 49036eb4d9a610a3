"""A user's project: creating it, building its functions, and checking it against its stack."""
