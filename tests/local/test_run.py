import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.local.helpers import ROOT, UNRULY, command, event, message


@pytest.fixture(autouse=True)
def in_the_repository(monkeypatch):
    monkeypatch.chdir(ROOT)


def run(*lines, options=(), app=UNRULY):
    """The jobs by id, and the story that was told."""
    result = command("--app", app, "run", "--json", *options, "-", input="\n".join(lines))
    assert result.exit_code == 0, result.output
    return {job["id"]: job for job in json.loads(result.stdout)}, result.stderr


def outcomes(jobs):
    return {id: (job["state"], job["attempts"]) for id, job in jobs.items()}


def test_the_sample_events_show_each_kind_of_outcome():
    result = command("run", "events", "--json")
    found = [(job["job"], job["state"], job["attempts"]) for job in json.loads(result.stdout)]
    assert sorted(found) == [
        ("bill_customers", "succeeded", 1),
        ("charge_card", "failed", 1),
        ("charge_card", "succeeded", 1),
        ("expire_carts", "succeeded", 1),
        ("handle_return", "succeeded", 1),
        ("print_label", "failed", 2),
        ("record_inspection", "succeeded", 1),
        ("refresh_prices", "succeeded", 1),
        ("report_billing", "succeeded", 1),
        ("reserve_stock", "succeeded", 2),
        *[("send_invoice", "succeeded", 1)] * 6,
        ("send_welcome", "failed", 1),
        ("send_welcome", "succeeded", 1),
    ]
    assert re.search("send_welcome +duplicate", result.stderr)
    assert "carts runs inline" in result.stderr
    assert "prices is queued" in result.stderr
    assert re.search("card refunded.*skipped [23] d.*template=survey", result.stderr, re.DOTALL)
    assert "CardDeclined: the amount is over the card's limit" in result.stderr


def test_a_job_whose_process_is_killed_in_each_attempt_starts_twice_and_then_fails():
    jobs, story = run(message("be_killed", "a"), message("exit_once", "b"))
    assert outcomes(jobs) == {"a": ("failed", 2), "b": ("succeeded", 2)}
    assert "The worker died" in jobs["a"]["error"]
    assert len(re.findall("be_killed +started", story)) == 2
    assert len(re.findall("be_killed +crashed .* signal 9", story)) == 2
    assert re.search("exit_once +crashed .* status 3", story)


def test_the_backstop_ends_a_job_that_swallows_its_timeout():
    jobs, story = run(message("swallow_the_timeout", "a"), message("echo", "b"))
    assert outcomes(jobs) == {"a": ("failed", 1), "b": ("succeeded", 1)}
    assert "in swallow_the_timeout" in story


def test_an_event_keeps_its_ids_and_its_queue_and_only_the_record_that_failed_comes_again():
    both = event(("a", message("flaky")), ("b", message("echo")), queue="shop-prod-other")
    jobs, story = run(both, event(("b", message("echo"))))
    assert outcomes(jobs) == {"a": ("succeeded", 2), "b": ("succeeded", 1)}
    assert {job["queue"] for job in jobs.values()} == {"other"}
    assert story.count("duplicate") == 1
    assert re.search(r">> skipped (3 h|2 h 59 min)", story)


def test_a_skipped_day_runs_what_is_due_in_it_but_no_schedule():
    jobs, story = run(message("plan_ahead", "a"), message("untracked", "b"))
    assert outcomes(jobs) == {
        "a": ("succeeded", 1),
        "b": ("succeeded", 1),
        "tomorrow": ("succeeded", 1),
        "next-week": ("waiting", 0),
    }
    assert "not due within a day" in story


def test_sleeps_and_timeouts_are_skipped_and_a_wait_with_no_timeout_is_left():
    jobs, story = run(message("nap_and_wait", "a", days=40), message("nap_and_wait", "b c"))
    assert outcomes(jobs) == {"a": ("succeeded", 1), "b c": ("waiting", 1)}
    assert jobs["b c"]["suspended"] == {"state": "waiting for a signal", "name": "go"}
    assert jobs["b c"]["not_before"] is None
    assert "answered None" in story
    assert "stoker jobs signal 'b c' NAME" in story
    assert "not due within a day" not in story


def test_real_time_does_not_sit_through_a_sleep_of_days():
    jobs, story = run(message("nap_and_wait", "a"), options=["--real-time"])
    assert jobs["a"]["suspended"] == {"state": "sleeping", "name": "nap"}
    assert "not due within a day" in story


def test_a_fifo_group_waits_for_its_head_however_long():
    jobs, story = run(
        message("in_order", "a", name="first", fails=2), message("in_order", "b", name="second")
    )
    assert outcomes(jobs) == {"a": ("succeeded", 3), "b": ("succeeded", 1)}
    assert re.findall(r"done (\w+)", story) == ["first", "second"]
    assert "trouble" not in story


def test_a_runaway_stops_at_the_limit_and_the_files_other_jobs_still_run():
    later = [message("echo", id) for id in "bcd"]
    jobs, story = run(event(("a", message("for_ever"))), *later, options=["--limit", "3"])
    assert [jobs[id]["state"] for id in "abcd"] == ["succeeded"] * 4
    assert [job["job"] for job in jobs.values() if job["state"] == "waiting"] == ["for_ever"]
    assert "Stopped at 3 deliveries" in story


def test_a_message_that_was_never_delivered_is_listed_as_waiting():
    lines = [message("in_order", "a", name="a", fails=9), message("in_order", "b", name="b")]
    jobs, _ = run(*lines, options=["--limit", "0"])
    assert outcomes(jobs) == {"a": ("waiting", 1), "b": ("waiting", 0)}


def test_bad_bodies_fail_with_their_cause_and_good_ones_arrive_exactly():
    exact = '{"job": "echo", "args": {"value": "\\u001b[2J", "amount": 12345678901234567890.10}}'
    jobs, story = run('{"job": "echo", "args": {', exact, "[1, 2]", "\x00")
    errors = [job["error"] for job in jobs.values()]
    assert [job["state"] for job in jobs.values()] == ["failed", "succeeded", "failed", "failed"]
    assert "not valid JSON" in errors[0]
    assert "must be a JSON object" in errors[2]
    assert "echo \\x1b[2J 12345678901234567890.10 by descriptor" in story


def test_a_body_goes_to_the_queue_that_is_asked_for():
    jobs, story = run('{"Records": [{"s3": {}}]}', options=["--queue", "uploads"])
    assert [(job["job"], job["state"]) for job in jobs.values()] == [("take_upload", "succeeded")]
    assert 'upload {"Records": [{"s3": {}}]}' in story


def test_real_time_skips_nothing():
    at = datetime.now(UTC) + timedelta(seconds=3)
    jobs, story = run(json.dumps({"job": "echo", "at": at.isoformat()}), options=["--real-time"])
    assert [job["state"] for job in jobs.values()] == ["succeeded"]
    assert datetime.now(UTC) >= at
    assert "skipped" not in story


def test_a_jobs_own_sdk_calls_stay_local_whatever_the_shell_holds(monkeypatch, tmp_path):
    closed = "http://127.0.0.1:9"
    (config := tmp_path / "config").write_text(f"[profile prod]\nendpoint_url = {closed}\n")
    shell = {
        "AWS_PROFILE": "prod",
        "AWS_CONFIG_FILE": str(config),
        "AWS_SESSION_TOKEN": "real-token",
        "AWS_ENDPOINT_URL_SQS": closed,
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
        "http_proxy": closed,
    }
    for name, value in shell.items():
        monkeypatch.setenv(name, value)
    jobs, story = run(message("call_aws", "a"))
    assert outcomes(jobs) == {"a": ("succeeded", 1)}
    assert "signed by local local None" in story
    assert "queues 6" in story


TEMPLATE = """
Resources:
  Quick:
    Type: AWS::Serverless::Function
    Properties:
      Handler: shop.handler
      Timeout: 5
      Events: {Jobs: {Type: SQS, Properties: {Queue: !GetAtt Jobs.Arn}}}
  Jobs: {Type: AWS::SQS::Queue, Properties: {QueueName: !Sub "${AWS::StackName}-default"}}
"""
SHOP = """
import time
from stoker import App
from stoker.handlers import queue_handler

app = App()

@app.job
def ping(): ...

def handler(event, context):
    if event["Records"][0]["attributes"]["ApproximateReceiveCount"] == "1":
        time.sleep(60)
    return queue_handler(app)(event, context)
"""


def test_the_projects_own_handler_runs_under_its_templates_time_limit(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text('[tool.stoker]\napp = "shop:app"\n')
    (tmp_path / "template.yaml").write_text(TEMPLATE)
    (tmp_path / "shop.py").write_text(SHOP)
    monkeypatch.chdir(tmp_path)
    jobs, story = run(message("ping", "a"), app="shop")
    assert jobs["a"]["state"] == "succeeded"
    assert "The process of Quick was killed at its time limit of 5 s." in story


def test_an_app_that_cannot_be_loaded_is_an_error_that_shows_where(tmp_path, monkeypatch):
    (tmp_path / "shop.py").write_text("import stoker\ndef broken(:\n")
    monkeypatch.chdir(tmp_path)
    result = command("--app", "shop", "run", "--json", "-", input=message("ping"))
    assert (result.exit_code, result.stdout) == (1, "")
    assert 'shop.py", line 2' in result.stderr
