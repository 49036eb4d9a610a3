"""The public API: apps, jobs, calls, workflows and resources."""
