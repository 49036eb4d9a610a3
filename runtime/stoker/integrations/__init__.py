"""Support for the app's libraries. Each module is imported only if the app uses its library."""
