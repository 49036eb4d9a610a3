"""A user's project: starting one, building its functions, and checking it against its stack."""
