"""Processes that stay up, on ECS or a server, and run the same engine as Lambda."""
