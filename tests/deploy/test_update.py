"""A stack that was deployed from the released template, updated with `stoker template`."""

import json
import shutil
import sys

import pytest

from tests.deploy.support import RELEASED, copy_project, edit, run, sam
from tests.deploy.test_settings import Vpc
from tests.deploy.tools import for_ministack
from tests.support.local import eventually

STORES = ("AWS::SQS::Queue", "AWS::DynamoDB::Table", "AWS::S3::Bucket")


class Shop:
    """A project that version 0.1.0 started, and its stack."""

    def __init__(self, folder, built, endpoint, client):
        self.folder, self.endpoint, self.client = copy_project(folder), endpoint, client
        shutil.copytree(RELEASED, folder, dirs_exist_ok=True)
        (folder / "template.lock").unlink()
        # The dependencies are those of a build that has been made already.
        (folder / "functions/Makefile").write_text(
            f'build-%:\n\tcp -r {built}/.aws-sam/build/Worker/. "$$ARTIFACTS_DIR"\n'
            '\tcp -r functions "$$ARTIFACTS_DIR"\n\trm -r "$$ARTIFACTS_DIR/functions/__pycache__"\n'
        )

    def stoker(self, *words, check=True):
        """Run the command in a shell that has the app's secret. The functions' does not."""
        variables = {"AWS_ENDPOINT_URL": self.endpoint, "BANK_KEY": "hunter2"}
        return run(
            sys.executable, "-m", "stoker", *words, cwd=self.folder, check=check, **variables
        ).stdout

    def deploy(self):
        sam("build", cwd=self.folder)
        for_ministack.adapt(self.folder)
        sam("deploy", "--config-env", "staging", cwd=self.folder, AWS_ENDPOINT_URL=self.endpoint)

    def stores(self):
        found = self.client("cloudformation").describe_stack_resources(StackName="stoker-staging")
        return {
            it["LogicalResourceId"]: it["PhysicalResourceId"]
            for it in found["StackResources"]
            if it["ResourceType"] in STORES
        }

    def state_of(self, job):
        rows = json.loads(self.stoker("--stack", "stoker-staging", "jobs", "list", "--json"))
        return [row["state"] for row in rows if row["job"] == job]


@pytest.fixture
def shop(tmp_path, built, endpoint, client):
    return Shop(tmp_path, built, endpoint, client)


def test_an_update_replaces_no_queue_table_or_bucket(shop, client):
    sqs, table = client("sqs"), {"TableName": "stoker-staging"}
    shop.deploy()
    before = shop.stores()
    row, payload = {"pk": {"S": "kept"}}, {"Bucket": before["Payloads"], "Key": "kept"}
    client("dynamodb").put_item(Item=row, **table)
    client("s3").put_object(Body=b"arguments", **payload)
    for queue in ("DefaultQueue", "HighQueue"):
        sqs.send_message(QueueUrl=before[queue], MessageBody="{}", DelaySeconds=900)

    app = shop.folder / "functions/app.py"
    edit(app, '"high",\n', 'Queue("mail", timeout=90, memory=256),\n')
    edit(app, 'queue="high"', 'queue="mail"')
    client("ssm").put_parameter(Name="/stoker-staging/key", Value="hunter2", Type="SecureString")
    secrets = '[tool.stoker.secrets]\nBANK_KEY = "ssm:/{stack}/key"\n[tool.pytest'
    edit(shop.folder / "pyproject.toml", "[tool.pytest", secrets)
    edit(app, "app = App(", 'assert __import__("os").environ["BANK_KEY"] == "hunter2"\napp = App(')
    for setting in ("SubnetIds", "SecurityGroupIds"):
        edit(shop.folder / "samconfig.toml", f'# "{setting}', f'"{setting}')
    shop.stoker("template", "--remove-queue", "high")
    shop.deploy()

    after = shop.stores()
    assert after.pop("MailQueue")
    assert after | {"HighQueue": before["HighQueue"]} == before
    assert client("dynamodb").get_item(Key=row, **table)["Item"] == row
    assert client("s3").get_object(**payload)["Body"].read() == b"arguments"
    for queue in ("DefaultQueue", "HighQueue"):  # The one that was removed keeps its jobs too.
        found = sqs.get_queue_attributes(QueueUrl=before[queue], AttributeNames=["All"])
        assert found["Attributes"]["ApproximateNumberOfMessagesDelayed"] == "1"
    shop.stoker("--stack", "stoker-staging", "send", "charge_card", "customer_id=1", "amount=5")
    assert eventually(lambda: shop.state_of("charge_card") == ["succeeded"], 120)
    _require_the_doctor_to_see_the_settings(shop)


def _require_the_doctor_to_see_the_settings(shop):
    client = shop.client
    role = client("cloudformation").describe_stack_resource(
        StackName="stoker-staging", LogicalResourceId="WorkerRole"
    )["StackResourceDetail"]["PhysicalResourceId"]
    attached = client("iam").list_attached_role_policies(RoleName=role)["AttachedPolicies"]
    assert len(attached) == 4  # The network's and the secrets', beside the usual two.

    # ministack leaves the template's VpcConfig and RecursiveLoop out.
    vpc = Vpc(client("ec2"), shop.endpoint)
    for function in client("lambda").list_functions()["Functions"]:
        name = {"FunctionName": function["FunctionName"]}
        client("lambda").put_function_recursion_config(RecursiveLoop="Allow", **name)
        client("lambda").update_function_configuration(
            VpcConfig={"SubnetIds": [vpc.subnet], "SecurityGroupIds": [vpc.group]}, **name
        )
    client("ssm").delete_parameter(Name="/stoker-staging/key")

    found = json.loads(shop.stoker("doctor", "--stack", "stoker-staging", "--json", check=False))

    problems = {it["check"]: it["problem"] for it in found if it["check"] != "scheduler"}
    assert set(problems) == {"network", "secrets"}
    assert "no endpoint for sqs, dynamodb, s3, ssm" in problems["network"]
    assert "ssm:/stoker-staging/key, which does not exist" in problems["secrets"]
