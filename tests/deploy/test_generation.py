"""`stoker template`. test_deploy.py updates a deployed stack with what it writes."""

import re
import shutil
import sys
from datetime import timedelta
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from functions.app import app as sample
from stoker import App, ConfigError, Queue
from stoker.api.app import connection_of
from stoker.cli.root import stoker
from stoker.deploy.generation.document import Document, plain
from stoker.deploy.generation.project import new_files
from stoker.deploy.generation.startup import with_secrets
from stoker.deploy.template import Template
from tests.deploy.support import RELEASED, ROOT, edit, sam, write

TEMPLATE = Path("template.yaml")
RELEASED_QUEUES = ["high", "default", "long", "orders.fifo"]
SECRETS = """
[tool.stoker.secrets]
DATABASE_URL = "secretsmanager:{stack}/database#url"
API_KEY = "ssm:/{stack}/api-key"
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    write(tmp_path, {"pyproject.toml": "[tool.stoker]\n"})


@pytest.fixture
def command(monkeypatch):
    def command(name, queues, *words, status=0, **options):
        monkeypatch.setitem(sys.modules, "patient", SimpleNamespace(app=App(queues, **options)))
        words = ["--app", "patient:app", name, *words]
        result = CliRunner().invoke(stoker, words, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return command


@pytest.fixture
def generate(command):
    return partial(command, "template")


@pytest.fixture
def released():
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)


def data(text=None):
    return plain(Document(text or TEMPLATE.read_text()).root)


def fresh(*queues):
    return data(new_files(queues)["template.yaml"])


def settings(queue):
    """A queue's function, concurrency, timeout and visibility timeout."""
    found = Template(TEMPLATE).deployment().queues[queue]
    [mapping] = found.mappings
    return mapping.function.name, mapping.concurrency, mapping.function.timeout, found.visibility


def configure(text):
    Path("pyproject.toml").write_text(f"[tool.stoker]\n{text}")


def test_this_repositorys_template_is_what_the_command_writes():
    for name, text in new_files(connection_of(sample).registry.declared.values()).items():
        assert (ROOT / name).read_text() == text, f"Delete {name}, and run `stoker template`."


def test_a_new_project_gets_only_the_queues_that_it_declares(generate, command):
    assert "Wrote template.yaml" in generate(["mail"])

    template = Template(TEMPLATE)
    assert set(template.deployment().queues) == {"mail", "dead"}
    assert set(template.resources("AWS::Serverless::Function")) == {"Worker", "Scheduler"}
    assert set(template.document["Conditions"]) == {"HasAlarmEmail", "InVpc"}
    command("doctor", ["mail"])


def test_adding_queues_gives_the_template_of_a_new_project_with_them(generate, command):
    generate(["default"])
    queues = ["default", "events", Queue("video.fifo", timeout=900, memory=2048, concurrency=3)]

    generate(queues)

    assert TEMPLATE.read_text() == new_files(queues)["template.yaml"]
    assert settings("events") == ("Worker", 20, 120, 720)
    assert settings("video.fifo") == ("VideoWorker", 3, 900, 1200)
    assert data()["Resources"]["VideoWorker"]["Properties"]["MemorySize"] == "2048"
    command("doctor", queues)


def test_check_shows_the_difference_and_writes_nothing(generate):
    generate(["default"])
    before = {path: path.read_bytes() for path in Path().iterdir()}

    assert "up to date" in generate(["default"], "--check")
    assert "+  MailQueue:" in generate(["default", "mail"], "--check", status=1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_users_resources_edits_and_comments_are_kept(generate):
    generate(["default"])
    own = """  # Uploads, added by hand.
  Uploads: # Not Stoker's.
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-uploads
      Tags:
        - Key: 'a # b'
          Value: |
            # Not a comment.

            yes
        - Key: 0123
          Value: !Sub >
            Folded
            text,

            in two parts.

"""
    edits = [
        ("  Table:\n", f"{own}  Table:\n"),
        ("MemorySize: 512", "MemorySize: 1024  # PDFs need it."),
        ("          - *rows\n", "          # Above an alias.\n          - *rows # Beside it.\n"),
        (
            "- !GetAtt DefaultQueue.Arn\n",
            "- !GetAtt Uploads.Arn\n" + " " * 14 + "- !GetAtt DefaultQueue.Arn\n",
        ),
        ("Action: [logs:CreateLogStream,", "Action: [ses:SendEmail, logs:CreateLogStream,"),
        ("      SSESpecification: { SSEEnabled: true }\n", ""),
    ]
    queues = ["default", Queue("mail", memory=256)]
    expected = new_files(queues)["template.yaml"]
    for old, new in edits:
        edit(TEMPLATE, old, new)
        expected = expected.replace(old, new, 1)
    generate(["default"], "--check")

    generate(queues)

    assert TEMPLATE.read_text() == expected
    generate(queues, "--check")


def test_a_comment_on_any_line_survives(generate):
    generate(["default"])
    lines = TEMPLATE.read_text().splitlines()
    is_code = re.compile(r" *(- )?(\w+:|[*!&])").match
    marked = [f"# a{n}.\n{it} # b{n}." if is_code(it) else it for n, it in enumerate(lines)]
    TEMPLATE.write_text("\n".join([*marked, "# The end."]), newline="\r\n")
    marks = re.findall(r"# [ab]\d+\.|# The end", TEMPLATE.read_text())

    generate(["default", "mail"])

    assert len(marks) > 700
    assert re.findall(r"# [ab]\d+\.|# The end", TEMPLATE.read_text()) == marks
    assert TEMPLATE.read_bytes().count(b"\n") == TEMPLATE.read_bytes().count(b"\r\n")


def test_a_setting_follows_the_app_and_returns_to_its_default(generate):
    generate(["default", "mail"])

    generate(["default", Queue("mail", timeout=timedelta(minutes=5), concurrency=4)])
    assert settings("mail") == ("MailWorker", 4, 300, 1800)

    generate(["default", Queue("mail", memory=256)])
    assert settings("mail") == ("MailWorker", 20, 120, 720)

    generate(["default", "mail"])
    assert data() == fresh("default", "mail")


def test_a_batch_size_gives_a_queue_a_function_with_time_for_the_batch(generate, command):
    def batch_size():
        return Template(TEMPLATE).deployment().queues["clicks"].mappings[0].batch_size

    generate(["default", "clicks"])
    assert batch_size() == 1

    generate(queues := ["default", Queue("clicks", batch_size=10)])
    assert (batch_size(), settings("clicks")) == (10, ("ClicksWorker", 20, 660, 3960))
    assert settings("default") == ("Worker", 20, 120, 720)
    command("doctor", queues)

    edit(TEMPLATE, "BatchSize: 10", "BatchSize: 7")
    assert "Replaced your" in generate(["default", Queue("clicks", batch_size=5, timeout=60)])
    assert (batch_size(), settings("clicks")) == (5, ("ClicksWorker", 20, 60, 360))

    generate(["default", "clicks"])
    assert (batch_size(), settings("clicks")) == (1, ("Worker", 20, 120, 720))


def test_queues_without_settings_share_the_default_queues_function(generate):
    generate([Queue("default", timeout=30), "mail"])

    assert settings("mail") == ("Worker", 20, 30, 180)


def test_an_edit_gives_way_only_to_a_setting_that_the_app_states(generate):
    generate(["default"])
    edit(TEMPLATE, "MaximumConcurrency: 20", "MaximumConcurrency: 7")
    edit(TEMPLATE, "Timeout: 120", "Timeout: 200")

    generate(["default"])
    assert settings("default") == ("Worker", 7, 200, 1200)

    edit(TEMPLATE, "MaximumConcurrency: 7", "MaximumConcurrency: 8")
    assert "Replaced your Worker.Events.Default" in generate([Queue("default", concurrency=9)])
    assert settings("default") == ("Worker", 9, 200, 1200)


def test_an_edit_that_stoker_would_change_is_kept_and_named(generate):
    generate(["default"])
    edit(TEMPLATE, "VisibilityTimeout: 720", "VisibilityTimeout: 999")

    assert "Kept your DefaultQueue.VisibilityTimeout" in generate([Queue("default", timeout=60)])
    assert settings("default") == ("Worker", 20, 60, 999)


def test_an_edited_event_moves_with_its_queue(generate):
    generate(["mail", "default"])
    edit(TEMPLATE, "BatchSize: 1\n", "BatchSize: 1\n            Enabled: false # For now.\n")

    generate([Queue("mail", timeout=60, concurrency=2), "default"])

    assert settings("mail") == ("MailWorker", 2, 60, 360)
    assert not Template(TEMPLATE).deployment().queues["mail"].mappings[0].enabled
    assert "Enabled: false # For now." in TEMPLATE.read_text()


def test_a_resident_queue_has_no_event_until_it_stops_being_one(generate):
    generate(["default"])

    generate(["default"], resident=["default"])
    assert "Events" not in data()["Resources"]["Worker"]["Properties"]

    generate(["default"])
    assert data() == fresh("default")


def test_a_queue_is_removed_only_when_that_is_confirmed(generate):
    generate(["default", Queue("mail", timeout=60)])
    before = TEMPLATE.read_text()

    assert "--remove-queue mail" in generate(["default"], status=1)
    assert "--remove-queue mail" in generate(["default"], "--check", status=1)
    assert "still has" in generate(["default", "mail"], "--remove-queue", "mail", status=1)
    assert TEMPLATE.read_text() == before

    assert "expire after 14 days" in generate(["default"], "--remove-queue", "mail")
    assert TEMPLATE.read_text() == new_files()["template.yaml"]


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("    DeletionPolicy: RetainExceptOnCreate\n", "", "would delete its jobs"),
        ("Outputs:\n", "Outputs:\n  Mine: { Value: !Ref MailQueue }\n", "Mine refers to MailQueue"),
    ],
)
def test_a_removal_that_would_do_harm_is_refused(generate, old, new, says):
    generate(["mail", "default"])
    edit(TEMPLATE, old, new)
    before = TEMPLATE.read_text()

    assert says in generate(["default"], "--remove-queue", "mail", status=1)
    assert TEMPLATE.read_text() == before


def test_deleting_the_template_does_not_remove_a_queue_unseen(generate):
    generate(["default", "mail"])
    TEMPLATE.unlink()

    assert "--remove-queue mail" in generate(["default"], status=1)


def test_the_dead_letters_of_the_last_fifo_queue_stay_watched(generate):
    generate(["default", "orders.fifo"])

    generate(["default"], "--remove-queue", "orders.fifo")

    assert set(Template(TEMPLATE).deployment().queues) == {"default", "dead", "dead.fifo"}


def test_alarms_that_the_user_deleted_do_not_come_back(generate):
    generate(["default"])
    text = re.sub(r"  # Alarms\n.*(?=Outputs:)", "", TEMPLATE.read_text(), flags=re.S)
    TEMPLATE.write_text(text.partition("  AlarmTopicArn")[0])

    generate(["default", Queue("mail", timeout=9), Queue("sms", timeout=9)])

    assert not [name for name in data()["Resources"] if "Alarm" in name]
    assert settings("sms") == ("SmsWorker", 20, 9, 54)


def test_the_released_template_becomes_todays_without_a_change_to_the_app(
    released, generate, command
):
    output = generate(RELEASED_QUEUES)

    assert "your" not in output
    assert data() == data((ROOT / TEMPLATE).read_text())
    assert data(Path("queue-alarms.yaml").read_text()) == data(
        (ROOT / "queue-alarms.yaml").read_text()
    )
    assert not re.search("HasMetricMath|IsLocal|ministack", TEMPLATE.read_text())
    generate(RELEASED_QUEUES, "--check")
    command("doctor", RELEASED_QUEUES)


def test_a_queue_that_was_added_by_hand_keeps_its_logical_id(released, generate, command):
    text = TEMPLATE.read_text().replace("HighQueue", "Urgent").replace("-high", "-mail")
    TEMPLATE.write_text(text.replace("        High:", "        Soon:"))
    edit(TEMPLATE, "STOKER_STACK:", "DEBUG: !If [IsLocal, 1, 0]\n        STOKER_STACK:")
    queues = [Queue("mail", concurrency=2), *RELEASED_QUEUES]

    generate(queues)

    assert Template(TEMPLATE).events_of("Urgent") == [("Worker", "Soon")]
    assert settings("mail") == ("Worker", 2, 120, 720)
    assert settings("high") == ("Worker", 20, 120, 720)
    assert "IsLocal" in data()["Conditions"]
    command("doctor", queues)


def test_the_released_template_can_shed_the_queues_that_an_app_never_used(released, generate):
    unused = ["--remove-queue=high", "--remove-queue=long", "--remove-queue=orders.fifo"]

    generate(["default"], *unused)

    expected = {*fresh("default")["Resources"], "DeadFifoQueue"}
    assert set(data()["Resources"]) == expected


def test_a_lost_lock_file_loses_no_edit(generate):
    generate(["default", Queue("mail", timeout=60)])
    edit(TEMPLATE, "MemorySize: 512", "MemorySize: 1024")
    Path("template.lock").unlink()
    queues = ["default", Queue("mail", timeout=90), "sms"]

    generate(queues)

    assert TEMPLATE.read_text() == new_files(queues)["template.yaml"].replace("512", "1024")


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({"template.yaml": "Resources: { Api: { Type: AWS::Serverless::Api } }"}, "not written by"),
        ({"template.yaml": "a: ["}, "is not YAML"),
        ({"template.lock": "<<<<<<<"}, "Restore or delete it"),
        ({"template.lock": '{"format": 2, "template": {}, "alarms": {}}'}, "newer version"),
        ({"pyproject.toml": '[tool.stoker]\npackage = "docker"'}, '"zip" or "image"'),
        ({"pyproject.toml": '[tool.stoker.secrets]\nKEY = "hunter2"'}, "where its value is kept"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(generate, files, says):
    generate(["default"])
    write(Path(), files)
    before = TEMPLATE.read_text()

    output = generate(["default", "mail"], status=1)

    assert says in output
    assert "hunter2" not in output
    assert TEMPLATE.read_text() == before


@pytest.mark.parametrize(
    "options",
    [
        {"concurrency": 1},
        {"timeout": 901},
        {"timeout": "1"},
        {"memory": 512.5},
        {"batch_size": 11},
        {"batch_size": 0},
    ],
)
def test_a_setting_that_lambda_would_refuse_stops_the_import(options):
    with pytest.raises(ConfigError, match=f"'mail': {next(iter(options))} must be"):
        Queue("mail", **options)


def test_a_queue_has_its_settings_in_one_place():
    with pytest.raises(ConfigError, match="listed twice"):
        App(["mail", Queue("mail", timeout=60)])


def test_more_functions_than_an_alarm_can_watch_are_refused(generate):
    queues = [Queue(f"q{n}", timeout=60) for n in range(10)]

    assert "10 worker functions" in generate(queues, status=1)


def test_secrets_come_and_go_with_their_permissions(generate):
    generate(["default"])
    configure(SECRETS)

    assert "Wrote functions/__init__.py" in generate(["default"])

    template = Template(TEMPLATE)
    assert template.variables("Scheduler")["STOKER_SECRETS"] == (
        "DATABASE_URL=secretsmanager:{stack}/database#url API_KEY=ssm:/{stack}/api-key"
    )
    account = "${AWS::Region}:${AWS::AccountId}"
    policy = template.resources("AWS::IAM::ManagedPolicy")["SecretsPolicy"]["PolicyDocument"]
    assert {it["Action"][0]: it["Resource"][0]["Fn::Sub"] for it in policy["Statement"]} == {
        "secretsmanager:GetSecretValue": f"arn:${{AWS::Partition}}:secretsmanager:{account}"
        ":secret:${AWS::StackName}/database-??????",
        "ssm:GetParameter": f"arn:${{AWS::Partition}}:ssm:{account}"
        ":parameter/${AWS::StackName}/api-key",
    }
    for role in template.resources("AWS::IAM::Role").values():
        assert {"Ref": "SecretsPolicy"} in role["ManagedPolicyArns"]

    configure("")
    generate(["default"])
    assert TEMPLATE.read_text() == new_files()["template.yaml"]


def test_secrets_are_loaded_before_the_packages_own_code():
    source = '"""Jobs."""\nfrom __future__ import annotations\n@first\ndef f(): ...\n'

    changed = with_secrets(source)

    assert re.search(r"Jobs.*annotations.*load_secrets\(\).*@first\ndef", changed, re.S)
    assert with_secrets(changed) == changed


def test_functions_become_images_and_zip_files_again(generate, command):
    generate(["default"])
    configure('package = "image"')

    assert "Wrote functions/Dockerfile" in generate(["default"])

    worker = Template(TEMPLATE).resources("AWS::Serverless::Function")["Worker"]
    assert worker["PackageType"] == "Image"
    assert not {"Runtime", "Handler", "CodeUri"} & set(worker)
    assert Template(TEMPLATE).function("Worker").handler == "functions.worker.handler"

    configure("")
    generate(["default"])
    assert data() == fresh("default")


@pytest.mark.parametrize("package", ["zip", "image"])
def test_sam_accepts_awkward_names_and_every_setting(generate, command, package):
    plain_names = ["default", "a-b", "a_b", "a-b.fifo", "on", "2027", "-", "role", "Dead", "events"]
    queues = [*plain_names, *(Queue(it, timeout=9) for it in ("worker", "7", "invocations"))]
    configure(f'package = "{package}"\n{SECRETS}')

    generate(queues)

    generate(queues, "--check")
    assert len(Template(TEMPLATE).deployment().queues) == len(queues) + 2
    sam("validate", "--lint", cwd=Path.cwd())


@pytest.mark.parametrize("other", ["template.yml", "template.json"])
def test_no_template_is_written_that_sam_would_deploy_in_place_of_another(generate, other):
    Path(other).write_text('{"Resources": {}}')

    assert f"in place of {other}" in generate(["default"], status=1)
    assert not TEMPLATE.exists()
