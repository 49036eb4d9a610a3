"""Messages and typed arguments, to and from JSON. Nothing here does I/O."""
