"""The dotted names that several planted faults wrap."""

ADMIT = "stoker.core.lifecycle.admit"
READ = "stoker.engine.rows.Rows.get"
WRITE = "stoker.engine.rows.Rows.swap"
FOLLOW = "stoker.engine.workflows.Workflows.follow"
REVIVE = "stoker.core.lifecycle.revive"
TABLE_PUT = "tests.simulation.services.Table.put"
