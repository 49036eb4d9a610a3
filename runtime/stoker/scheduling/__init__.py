"""Schedules, the tick that enqueues their slots, and the maintenance that it does."""
