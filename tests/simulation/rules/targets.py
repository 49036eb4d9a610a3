"""The dotted names that several planted faults wrap."""

ADMIT = "stoker.core.JobRow.admit"
READ = "stoker.storage.rows.Rows.get"
WRITE = "stoker.storage.rows.Rows.swap"
FOLLOW = "stoker.features.workflows.workflows.Workflows.follow"
REVIVE = "stoker.core.JobRow.revive"
TABLE_PUT = "tests.simulation.services.Table.put"
