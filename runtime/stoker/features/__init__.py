"""Optional job features. Each package here implements `execution.feature.Feature`."""
