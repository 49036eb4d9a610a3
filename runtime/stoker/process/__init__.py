"""What the engine does to its own process: timeouts, the event loop, children and exiting."""
