"""`stoker doctor`. test_deploy.py runs it on a deployed stack."""

import json
import re
import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from functions.app import app as sample
from stoker import App, Queue
from stoker.cli.root import stoker
from stoker.deploy.doctor import examine_ticks
from tests.deploy.support import edit
from tests.support.local import local_stack

QUIET = "LoggingConfig: { LogFormat: JSON, ApplicationLogLevel: WARN }"
PARTIAL = "            FunctionResponseTypes: [ReportBatchItemFailures]\n"


@pytest.fixture
def doctor(project, monkeypatch):
    def doctor(*words, app=sample, **env):
        monkeypatch.setitem(sys.modules, "patient", SimpleNamespace(app=app))
        return CliRunner(env=env).invoke(stoker, ["--app", "patient:app", "doctor", *words])

    return doctor


@pytest.fixture
def template(project):
    return project / "template.yaml"


def findings(result):
    found = json.loads(result.stdout)
    assert result.exit_code == bool(found)
    return [(it["check"], f"{it['problem']} {it['fix']}") for it in found]


@pytest.mark.parametrize(
    ("mapped", "timeout", "says"),
    [
        (10, 10, None),
        (1, 10, "takes 1 messages.*expects 10.*BatchSize: 10"),
        (10, 11, r"10 jobs like click.*130 s.*after 120 s.*Queue\(timeout=130\)"),
        (10, 100, r"can take 1020 s.*the job's timeout\.$"),
    ],
)
def test_a_batch_must_match_its_mapping_and_fit_its_function(
    doctor, template, mapped, timeout, says
):
    app = App(queues=[Queue("high", batch_size=10, timeout=120), "default"])
    app.job(lambda: None, name="click", queue="high", timeout=timeout)
    edit(template, "BatchSize: 1\n", f"BatchSize: {mapped}\n")

    found = findings(doctor("--json", app=app))

    assert [(check, bool(re.search(says, text))) for check, text in found] == (
        [("batch size", True)] if says else []
    )


def test_the_sample_agrees_with_the_template(doctor):
    result = doctor()

    assert (result.exit_code, result.output) == (0, "The app agrees with template.yaml.\n")


@pytest.mark.parametrize(
    ("old", "new", "check", "says"),
    [
        ("Timeout: 900", "Timeout: 601", "timeout", "timeout=600.*after 601 s.*to 599"),
        ("Timeout: 180", "Timeout: 60", "timeout", "'carts' has timeout=10.*60 s.*Timeout: 72"),
        ("Timeout: 720", "Timeout: 119", "visibility", "'high'.*119 s.*120 s.*Timeout: 720"),
        ("      VisibilityTimeout: 720\n", "", "visibility", "for 30 s.*120 s"),
        ("Queue: !GetAtt HighQueue.Arn", "Queue: elsewhere", "consumer", "'high'.*no function"),
        (PARTIAL, f"{PARTIAL}            Enabled: 'False'\n", "consumer", "'high'.*disabled"),
        (PARTIAL, "", "partial failures", r"'high' to Worker.*\[ReportBatchItemFailures\]"),
        ("            BatchSize: 1\n", "", "batch size", "takes 10 .*BatchSize: 1"),
        ("Timeout: 900", "Timeout: 900\n      RecursiveLoop: Terminate", "recursion", "LongWorker"),
        ("Count: 100 }", "Count: 20 }", "redrive", "after 20 receives.*Count: 100"),
        ("Count: 1000", "Count: 100", "redrive", "'orders.fifo'.*100 receives.*950.*Count: 1000"),
        ("Timeout: 5400", "Timeout: 43200", "redrive", "100 receives 43200 s apart"),
        ("Arn: !GetAtt DeadQueue.Arn", "Arn: !GetAtt LongQueue.Arn", "redrive", "'long'.*'dead'"),
        ("      RedrivePolicy:", "      Other:", "redrive", "to no queue"),
        ("Period: 1209600", "Period: 345600", "retention", "345600 s.*1209600"),
        ("StackName}-high", "StackName}-urgent", "queue", "'high'.*only urgent, default"),
        ("              - !GetAtt LongQueue.Arn\n", "", "permissions", "'long'.*Worker.*&queues"),
        ("LongQueue.QueueName", "HighQueue.QueueName", "alarms", "'long'.*queue-alarms.yaml"),
        ("functions.worker.", "functions/scheduler.", "handler", "Worker gets messages.*worker.h"),
        ("functions.scheduler.", "functions.worker.", "handler", "Scheduler gets ticks.*scheduler"),
        (
            "  OldDeadLettersAlarm:",
            "  Other:",
            "alarms",
            "age of dead letters.*OldDeadLettersAlarm",
        ),
        (
            "MemorySize: 256",
            f"MemorySize: 256\n      {QUIET}",
            "log level",
            "Scheduler.*WARN.*INFO",
        ),
        ("dynamodb:Scan", "dynamodb:Query", "permissions", "SchedulerPolicy.*dynamodb:Scan"),
        (
            "- sqs:ChangeMessageVisibility # To wake",
            "# To wake",
            "permissions",
            "SchedulerPolicy.*sqs:ChangeMessageVisibility.*FIFO",
        ),
        ("rate(1 minute)", "rate(5 minutes)", "scheduler", r"rate\(1 minute\)"),
    ],
)
def test_a_finding_gives_both_values_and_the_fix(doctor, template, old, new, check, says):
    edit(template, old, new)

    [(found, text)] = findings(doctor("--json"))

    assert found == check
    assert re.search(says, text)


def test_a_function_with_three_queues_is_told_once_of_its_recursion(doctor, template):
    edit(template, "    RecursiveLoop: Allow\n", "")

    assert [check for check, _ in findings(doctor("--json"))] == ["recursion"] * 3


@pytest.mark.parametrize(("level", "count"), [("ERROR", 3), ("INFO", 0), ("DEBUG", 0)])
def test_a_global_log_level_counts_beside_a_functions_own_logging(doctor, template, level, count):
    edit(template, "LogGroup: !Ref Logs", f"ApplicationLogLevel: {level}")
    edit(template, "Timeout: 900", "Timeout: 900\n      LoggingConfig: { LogFormat: JSON }")

    assert [check for check, _ in findings(doctor("--json"))] == ["log level"] * count


def test_alarms_copied_from_an_earlier_version_are_findings(doctor, project, template):
    template.write_text(template.read_text().replace("MetricName: Replaced", "MetricName: Other"))
    edit(project / "queue-alarms.yaml", "InFlightAlarm:", "Other:")

    [(_, errors), (_, in_flight)] = findings(doctor("--json"))

    assert "does not subtract Replaced" in errors
    assert "copy InFlightAlarm" in in_flight


def test_a_package_that_include_omits_is_a_finding_until_it_is_added(doctor, project):
    (project / "shop").mkdir()
    (project / "shop/__init__.py").touch()
    edit(project / "functions/services.py", "import time", "import shop")

    [(check, text)] = findings(doctor("--json"))
    assert check == "include"
    assert re.match(r'functions/services.py:3 imports shop.*Add "shop/\*\*/\*.py"', text)

    edit(project / "pyproject.toml", "[tool.stoker]", '[tool.stoker]\ninclude = ["shop/**/*.py"]')
    assert findings(doctor("--json")) == []


def test_a_parameter_hint_that_cannot_be_resolved_is_a_finding(doctor):
    app = App()

    @app.job
    def pay(amount: "Money") -> None: ...  # noqa: F821

    [(check, text)] = findings(doctor("--json", app=app))

    assert check == "hint"
    assert "pay" in text
    assert "Money" in text


def test_a_job_is_held_to_the_function_of_the_queue_that_it_is_routed_to(doctor):
    app = App(queues=["default", "long"], routes={"export_*": "long"}, timeout=300)
    for name in ("export_orders", "resize"):
        app.job(name=name)(lambda: None)

    result = doctor(app=app)

    assert result.exit_code == 1
    assert "resize has timeout=300, but the function Worker stops after 120 s" in result.output
    assert "export_orders" not in result.output


def test_a_resident_queue_needs_no_mapping(doctor, template):
    edit(template, "Queue: !GetAtt HighQueue.Arn", "Queue: elsewhere")

    assert findings(doctor("--json", app=App(["high", "default"], resident=["high"]))) == []


def test_a_policy_with_a_pattern_is_not_said_to_leave_a_queue_out(doctor, template):
    edit(template, "- !GetAtt LongQueue.Arn", "- !Sub arn:aws:sqs:*:*:${AWS::StackName}-l*")

    assert findings(doctor("--json")) == []


@pytest.mark.parametrize(
    ("queue", "timeout", "visibility", "receives"),
    [
        ("orders.fifo", 900, 720, 1000),
        ("orders.fifo", 900, 5400, 1000),
        ("orders.fifo", 202, 30, 100),
        ("high", 900, 720, 1000),
        ("high", 120, 43200, 5),
    ],
)
def test_following_the_advice_ends_the_findings(
    doctor, template, queue, timeout, visibility, receives
):
    def change(setting, value):
        pattern = rf"(StackName}}-{queue}\n.*?{setting}: )\d+"
        template.write_text(re.sub(pattern, rf"\g<1>{value}", template.read_text(), flags=re.S))

    edit(template, "Timeout: 120", f"Timeout: {timeout}")
    change("VisibilityTimeout", visibility)
    change("maxReceiveCount", receives)
    app = App(["default", queue])

    def advice():
        texts = [text for _, text in findings(doctor("--json", app=app)) if repr(queue) in text]
        return [re.search(r"Set (\w+): (\d+)", text).groups() for text in texts]

    assert advice()
    for _ in range(1 if queue.endswith(".fifo") else 2):  # The second is for the other setting.
        for setting, value in advice():
            change(setting, value)
    assert not advice()


def test_a_template_reads_the_same_however_it_was_saved_or_spelled(doctor, template):
    edit(template, "Timeout: 120", "Timeout: !Ref Seconds")
    edit(template, "\nParameters:\n", "\nParameters:\n  Seconds: {Type: Number, Default: '30'}\n")
    edit(template, "!Sub ${AWS::StackName}-high", "!Join ['-', [!Ref 'AWS::StackName', high]]")
    edit(template, "Queue: !GetAtt HighQueue.Arn", "Queue: {'Fn::GetAtt': [HighQueue, Arn]}")
    template.write_text(template.read_text(), encoding="utf-8-sig", newline="\r\n")

    found = findings(doctor("--json"))

    assert {check for check, _ in found} == {"timeout"}
    assert any("charge_card has timeout=60" in text and "after 30 s" in text for _, text in found)


def test_a_value_that_only_a_deploy_knows_is_named_and_not_guessed(doctor, template):
    edit(template, "Timeout: 120", "Timeout: !If [InVpc, 1, 120]")

    result = doctor("--json")

    assert findings(result) == []
    assert result.stderr == "Only --stack can check Worker's Timeout.\n"


@pytest.mark.parametrize(
    ("text", "error"),
    [(None, "cannot be read"), ("a: [", "is not YAML"), ("", "has no Resources")],
)
def test_a_template_that_cannot_be_read_is_an_error(doctor, template, text, error):
    template.unlink() if text is None else template.write_text(text)

    result = doctor()

    assert result.exit_code == 1
    assert error in result.stderr


def test_a_scheduler_is_found_to_have_stopped_after_three_minutes():
    assert not list(examine_ticks(1_000_000, now=1_000_180))
    [finding] = examine_ticks(1_000_000, now=1_000_600)
    assert "last ticked 10 minutes ago" in finding.problem


def test_a_database_that_has_never_ticked_is_told_to_run_a_worker(tmp_path):
    words = ["--app", "functions.app:app", "--backend", f"sqlite:///{tmp_path}/jobs.db"]
    assert CliRunner().invoke(stoker, [*words, "migrate"]).exit_code == 0

    output = CliRunner().invoke(stoker, [*words, "doctor"]).output

    assert "never ticked" in output
    assert "Fix: Keep `stoker work` running" in output


def test_a_stack_that_has_never_ticked_is_a_finding_until_it_does(doctor):
    with local_stack(sample) as services:
        check = ("--stack", "local", "--json")
        [(_, text)] = findings(doctor(*check, AWS_ENDPOINT_URL=services.endpoint))
        assert "never ticked" in text

        sample._connection.engine.scheduler.tick(max_sleep=0)
        assert findings(doctor(*check, AWS_ENDPOINT_URL=services.endpoint)) == []


@pytest.mark.parametrize(
    "command", ["doctor", "failed list", "queues list", "jobs list", "send expire_carts"]
)
@pytest.mark.parametrize(
    ("unset", "says"),
    [
        ((), "Could not find .* of the stack 'nowhere'"),
        (("AWS_DEFAULT_REGION",), "No AWS region is set"),
        (("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "No AWS credentials were found"),
    ],
)
def test_a_missing_stack_region_or_credentials_gets_one_line(command, unset, says):
    with local_stack(sample) as services:
        env = {"AWS_ENDPOINT_URL": services.endpoint} | dict.fromkeys(unset)
        result = CliRunner(env=env).invoke(stoker, ["--stack", "nowhere", *command.split()])

    assert result.exit_code == 1
    assert re.fullmatch(rf"Error: {says}.*\.\n", result.stderr)
