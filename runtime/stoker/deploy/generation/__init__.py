"""Writing a project's template from its app, and keeping it up to date."""
