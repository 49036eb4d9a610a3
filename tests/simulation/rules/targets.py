"""The dotted names that several planted faults wrap."""

PHASE = "stoker.model.job.JobRow.phase"
READ = "stoker.storage.rows.Rows.get"
WRITE = "stoker.storage.rows.Rows.swap"
FOLLOW = "stoker.features.workflows.workflows.Workflows.follow"
REVIVE = "stoker.model.job.JobRow.revive"
TABLE_PUT = "tests.simulation.services.Table.put"
