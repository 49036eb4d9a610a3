"""What an operator can see and do: all that the command and the dashboard call."""
