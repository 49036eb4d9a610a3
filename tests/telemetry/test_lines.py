"""The content of Stoker's own log lines."""

import json
from datetime import UTC, datetime

import pytest

from stoker.backends.aws.log import CloudWatchLog
from stoker.events import JobSucceeded, WorkerStopping
from stoker.model.events import Trouble

SUCCESS = JobSucceeded(job_id="1", job="ping", queue="default")


@pytest.fixture
def logged(capfd):
    def logged(event):
        CloudWatchLog("shop").record(event)
        return json.loads(capfd.readouterr().out)

    return logged


def test_a_line_has_the_standard_keys_of_powertools(logged, monkeypatch):
    monkeypatch.setenv("_X_AMZN_TRACE_ID", "Root=1-5759e988-bd86;Parent=53995c;Sampled=1")
    line = logged(SUCCESS)
    assert (line["level"], line["service"]) == ("INFO", "stoker")
    assert line["xray_trace_id"] == "1-5759e988-bd86"
    written = datetime.fromisoformat(line["timestamp"])
    assert written.tzinfo == UTC
    assert written.timestamp() * 1000 == pytest.approx(line["_aws"]["Timestamp"], abs=1)


def test_a_replacement_is_counted_for_its_function_when_its_invocation_began(logged, monkeypatch):
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "shop-worker")
    began = datetime.fromtimestamp(1_800_000_000, UTC)
    line = logged(WorkerStopping(reason="Timed out.", status=1, replaced=True, invoked_at=began))
    assert (line["Replaced"], line["stack"], line["function"]) == (1, "shop", "shop-worker")
    assert line["_aws"] == {
        "Timestamp": 1_800_000_000_000,
        "CloudWatchMetrics": [
            {
                "Namespace": "Stoker",
                "Dimensions": [["stack"], ["stack", "function"]],
                "Metrics": [{"Name": "Replaced", "Unit": "Count"}],
            }
        ],
    }


def test_any_other_stop_is_not_counted(logged):
    assert "_aws" not in logged(WorkerStopping(reason="It was asked to.", status=0))


@pytest.mark.parametrize(
    ("log_format", "lowest", "success", "trouble"),
    [
        ("Text", "WARN", ("INFO", None), ("ERROR", None)),
        ("JSON", "DEBUG", ("INFO", None), ("ERROR", None)),
        ("JSON", "WARN", ("WARN", "INFO"), ("ERROR", None)),
        ("JSON", "ERROR", ("ERROR", "INFO"), ("ERROR", None)),
        ("JSON", "FATAL", ("FATAL", "INFO"), ("FATAL", "ERROR")),
    ],
)
def test_no_line_is_below_the_level_at_which_lambda_filters(
    logged, monkeypatch, log_format, lowest, success, trouble
):
    monkeypatch.setenv("AWS_LAMBDA_LOG_FORMAT", log_format)
    monkeypatch.setenv("AWS_LAMBDA_LOG_LEVEL", lowest)
    lines = logged(SUCCESS), logged(Trouble(doing="sending", exception=OSError()))
    assert [(line["level"], line.get("original_level")) for line in lines] == [success, trouble]


def test_text_that_is_not_valid_unicode_does_not_lose_a_line(logged):
    assert logged(WorkerStopping(reason="Zoë \udcff\n", status=0))["reason"] == "Zoë \udcff\n"


def test_an_exception_that_is_falsy_is_still_described(logged):
    class Problems(Exception):
        def __len__(self):
            return 0

    assert logged(Trouble(doing="sending", exception=Problems()))["error"] == "Problems"
