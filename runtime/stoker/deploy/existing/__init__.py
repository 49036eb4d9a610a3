"""Adding Stoker to a project that already has code."""
