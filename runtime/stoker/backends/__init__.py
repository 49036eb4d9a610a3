"""The interface to queues and storage, and its implementations."""
