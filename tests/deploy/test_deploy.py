"""`sam deploy` to ministack, which runs the built handlers from their mappings and schedule."""

import json
import re
import shutil
import sys

import pytest
from click.testing import CliRunner

from stoker.cli.root import stoker
from tests.deploy import permissions
from tests.deploy.support import (
    ROOT,
    edit,
    run,
    sam,
)
from tests.deploy.tools import for_ministack
from tests.support.local import eventually


@pytest.fixture(scope="module")
def deploy(built, endpoint):
    for_ministack.adapt(built)

    def deploy(stack, *words, **options):
        words = ("--stack-name", stack, "--no-confirm-changeset", *words)
        return sam("deploy", *words, cwd=built, AWS_ENDPOINT_URL=endpoint, **options)

    return deploy


@pytest.fixture(scope="module")
def outputs(deploy, client):
    deploy("shop", "--parameter-overrides", "AlarmEmail=ops@example.com")
    [stack] = client("cloudformation").describe_stacks(StackName="shop")["Stacks"]
    return {output["OutputKey"]: output["OutputValue"] for output in stack["Outputs"]}


@pytest.fixture
def command(endpoint):
    runner = CliRunner(env={"AWS_ENDPOINT_URL": endpoint})
    return lambda *words: runner.invoke(stoker, ["--stack", "shop", *words])


@pytest.fixture
def finished(command):
    def finished(state, job):
        def found():
            rows = json.loads(command("jobs", "list", "--json").stdout)
            return [row for row in rows if (row["state"], row["job"]) == (state, job)]

        return eventually(found, 240)

    return finished


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("deploy", ".aws-sam/build/template.yaml"),
        ("package --resolve-s3", ".aws-sam/build/template.yaml"),
        ("deploy -t template.yaml --no-resolve-s3 --s3-bucket code", "run-sam-build-first"),
    ],
)
def test_without_a_build_nothing_is_uploaded_or_changed(project, endpoint, client, words, says):
    def account():
        stacks = client("cloudformation").list_stacks()["StackSummaries"]
        return stacks, client("s3").list_objects_v2(Bucket="code").get("Contents")

    client("s3").create_bucket(Bucket="code")
    before = account()

    done = sam(*words.split(), cwd=project, check=False, AWS_ENDPOINT_URL=endpoint)

    assert done.returncode == 1
    assert says in done.stderr
    assert account() == before


def test_a_message_from_plain_boto3_runs_on_each_queue(outputs, client, command):
    for queue in ("high", "default", "long", "orders.fifo"):
        order = {"MessageGroupId": "a", "MessageDeduplicationId": "a"} if "fifo" in queue else {}
        client("sqs").send_message(
            QueueUrl=outputs["DefaultQueueUrl"].removesuffix("default") + queue,
            MessageBody=json.dumps({"job": "send_welcome", "args": {"customer_id": 7}}),
            **order,
        )

    def served():
        rows = json.loads(command("jobs", "list", "--state", "succeeded", "--json").stdout)
        return {row["queue"] for row in rows if row["job"] == "send_welcome"}

    assert eventually(lambda: served() == {"high", "default", "long", "orders.fifo"}, 120)


def test_a_failing_job_retries_into_the_failed_store(outputs, client, finished):
    body = json.dumps({"job": "misbehave", "args": {"how": "raise"}})
    client("sqs").send_message(QueueUrl=outputs["DefaultQueueUrl"], MessageBody=body)

    [row] = finished("failed", "misbehave")

    assert row["attempts"] == 2
    assert "it always fails" in row["error"]


def test_the_bucket_is_found_from_the_stacks_name(outputs, client):
    sqs = client("sqs")
    tags = sqs.list_queue_tags(QueueUrl=sqs.get_queue_url(QueueName="shop-dead")["QueueUrl"])

    assert tags["Tags"]["stoker:bucket"] == outputs["PayloadBucket"]


def test_every_alarm_tells_the_topic_and_the_topic_tells_the_address(outputs, client):
    alarms = client("cloudwatch").describe_alarms()["MetricAlarms"]
    topic = outputs["AlarmTopicArn"]

    assert [alarm["AlarmActions"] for alarm in alarms] == [
        [topic]
    ] * 3  # Those with no metric math.
    [subscription] = client("sns").list_subscriptions_by_topic(TopicArn=topic)["Subscriptions"]
    assert subscription["Endpoint"] == "ops@example.com"


def test_a_failed_first_create_can_be_run_again(outputs, built, deploy, client):
    broken = built / ".aws-sam/build/broken.yaml"
    shutil.copy(broken.with_name("template.yaml"), broken)
    resource = "Broken: {Type: 'AWS::Lambda::EventSourceMapping', DependsOn: [Table, Worker], "
    resource += "Properties: {FunctionName: missing, BatchSize: many}}"
    edit(broken, "\nResources:\n", f"\nResources:\n  {resource}\n")

    failed = deploy("again", "-t", broken, "--config-file", built / "samconfig.toml", check=False)
    assert "CREATE_FAILED" in failed.stdout
    assert "again" not in client("dynamodb").list_tables()["TableNames"]

    deploy("again")
    assert "again" in client("dynamodb").list_tables()["TableNames"]
    client("cloudformation").delete_stack(StackName="again")


def test_the_schedule_fires(outputs, finished):
    assert finished("succeeded", "expire_carts")[0]["id"].startswith("carts@")
    assert finished("succeeded", "refresh_prices")[0]["id"].startswith("prices@")


def test_the_doctor_finds_what_was_changed_by_hand(outputs, client, command, finished):
    finished("succeeded", "expire_carts")
    aws_lambda, calls = client("lambda"), set()
    # ministack leaves the template's RecursiveLoop out, so here the doctor is right to complain.
    assert {it["check"] for it in json.loads(command("doctor", "--json").stdout)} == {"recursion"}
    for function in aws_lambda.list_functions()["Functions"]:
        name = function["FunctionName"]
        aws_lambda.put_function_recursion_config(FunctionName=name, RecursiveLoop="Allow")
    with permissions.recording("shop", calls):
        healthy = command("doctor")
    assert (healthy.exit_code, healthy.output.count("The app agrees")) == (0, 2)
    assert not permissions.denied("OperatorPolicy", calls)
    assert {action for action, _ in calls} >= permissions.DOCTOR

    mappings = aws_lambda.list_event_source_mappings()["EventSourceMappings"]
    ids = {it["EventSourceArn"].rpartition(":")[2]: it["UUID"] for it in mappings}
    aws_lambda.update_event_source_mapping(UUID=ids["shop-long"], Enabled=False)
    aws_lambda.update_event_source_mapping(
        UUID=ids["shop-high"], BatchSize=10, FunctionResponseTypes=[]
    )
    client("sqs").set_queue_attributes(
        QueueUrl=outputs["DefaultQueueUrl"], Attributes={"VisibilityTimeout": "30"}
    )
    quiet = {"LogFormat": "JSON", "ApplicationLogLevel": "WARN"}
    long_worker = aws_lambda.get_event_source_mapping(UUID=ids["shop-long"])["FunctionArn"]
    aws_lambda.update_function_configuration(FunctionName=long_worker, LoggingConfig=quiet)
    sick = command("doctor", "--json")

    assert sick.exit_code == 1
    assert {(it["where"], it["check"]) for it in json.loads(sick.stdout)} == {
        ("the stack shop", check)
        for check in ("consumer", "batch size", "partial failures", "visibility", "log level")
    }


def test_deleting_the_stack_keeps_its_jobs(outputs, client, command):
    client("sqs").send_message(QueueUrl=outputs["DefaultQueueUrl"], MessageBody="no job")
    failed = eventually(lambda: json.loads(command("failed", "list", "--json").stdout))

    client("cloudformation").delete_stack(StackName="shop")
    client("cloudformation").get_waiter("stack_delete_complete").wait(
        StackName="shop", WaiterConfig={"Delay": 1}
    )

    kept = json.loads(command("failed", "list", "--json").stdout)
    assert all(row in kept for row in failed)
    assert len(client("sqs").list_queues(QueueNamePrefix="shop-")["QueueUrls"]) == 6
    client("s3").head_bucket(Bucket=outputs["PayloadBucket"])


def test_a_deleted_stack_comes_back_with_its_bucket_as_the_manual_says(
    built, deploy, endpoint, client
):
    stacks, back = client("cloudformation"), {"StackName": "back"}
    wait = {"WaiterConfig": {"Delay": 1}, **back}

    def bucket():
        found = stacks.describe_stack_resource(LogicalResourceId="Payloads", **back)
        return found["StackResourceDetail"]["PhysicalResourceId"]

    deploy("back")
    payload = {"Bucket": bucket(), "Key": "payloads/large"}
    client("s3").put_object(Body=b"arguments", **payload)
    stacks.delete_stack(**back)
    stacks.get_waiter("stack_delete_complete").wait(**wait)

    page = (ROOT / "docs/deleting-a-stack.md").read_text()
    [script] = re.findall(r"```python\n(.*?)```", page, re.S)
    run(sys.executable, "-c", script, "back", cwd=built, AWS_ENDPOINT_URL=endpoint)
    kept, imports = (json.loads((built / f"{it}.json").read_text()) for it in ("kept", "imports"))
    del kept["Resources"]["PayloadsOverTls"]  # ministack cannot import a bucket's policy.
    stacks.create_change_set(
        ChangeSetName="kept",
        ChangeSetType="IMPORT",
        TemplateBody=json.dumps(kept),
        ResourcesToImport=[it for it in imports if it["LogicalResourceId"] != "PayloadsOverTls"],
        **back,
    )
    stacks.get_waiter("change_set_create_complete").wait(ChangeSetName="kept", **wait)
    stacks.execute_change_set(ChangeSetName="kept", **back)
    stacks.get_waiter("stack_import_complete").wait(**wait)
    deploy("back")

    worker = stacks.describe_stack_resource(LogicalResourceId="Worker", **back)
    settings = client("lambda").get_function_configuration(
        FunctionName=worker["StackResourceDetail"]["PhysicalResourceId"]
    )
    assert settings["Environment"]["Variables"]["STOKER_BUCKET"] == bucket() == payload["Bucket"]
    assert client("s3").get_object(**payload)["Body"].read() == b"arguments"
