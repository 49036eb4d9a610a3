"""The outbox: a table in the app's own database, where dispatches commit with the app's data."""
