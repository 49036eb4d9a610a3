"""Events for listeners, log lines and metrics."""
