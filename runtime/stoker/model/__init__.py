"""Values and pure decisions. Nothing here reads a clock, draws a random number or does I/O."""
