"""The content of Stoker's own log lines."""

from stoker.aws.lines import embedded_metrics, line_for
from stoker.events import WorkerStopping


def test_only_a_deliberate_replacement_is_counted_as_replaced():
    def metrics(**fields):
        line = line_for(WorkerStopping(reason="A job timed out.", status=1, **fields))
        return embedded_metrics(line, "shop", 0, by_job=True)

    assert metrics() == {}
    assert metrics(replaced=True)["Replaced"] == 1
    assert metrics(replaced=True)["_aws"]["CloudWatchMetrics"] == [
        {
            "Namespace": "Stoker",
            "Dimensions": [["stack"]],
            "Metrics": [{"Name": "Replaced", "Unit": "Count"}],
        }
    ]
