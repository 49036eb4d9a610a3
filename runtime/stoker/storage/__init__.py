"""Typed rows and payloads, over a back end."""
