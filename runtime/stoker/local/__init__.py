"""The local stack: moto, and child processes that stand in for Lambda."""
