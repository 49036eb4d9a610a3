"""What only some jobs use. Each package here implements `execution.feature.Feature`."""
