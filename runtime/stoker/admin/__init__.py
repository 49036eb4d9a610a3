"""What an operator can see and do: everything that the CLI and the dashboard call."""
