"""Secrets, subnets and the concurrency quota: loading them, and what the doctor says of them."""

import json
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from click.testing import CliRunner

from stoker.backends.aws.stack import Stack
from stoker.cli.root import stoker
from stoker.deploy.deployment import Network
from stoker.deploy.doctor import examine_quota
from stoker.deploy.network import SERVICES, examine_network
from stoker.deploy.secret_checks import examine_stored
from stoker.deploy.template import Template
from stoker.secrets import listed_in
from tests.deploy import permissions
from tests.deploy.support import ROOT, edit, run

SECRETS = (
    "DATABASE_URL=secretsmanager:{stack}/database#url PORT=secretsmanager:{stack}/database#port "
    "API_KEY=ssm:/{stack}/api-key"
)
LOAD = "import os, sys; from stoker.secrets import load_secrets; load_secrets(); "


@pytest.fixture(scope="module")
def stored(client):
    value = json.dumps({"url": "postgres://shop:hunter2@db", "port": 5432})
    client("secretsmanager").create_secret(Name="shop/database", SecretString=value)
    client("secretsmanager").create_secret(Name="binary", SecretBinary=b"hunter2")
    client("ssm").put_parameter(Name="/shop/api-key", Value="hunter2", Type="SecureString")


@pytest.fixture
def python(endpoint, stored):
    def python(script, secrets):
        variables = {"STOKER_STACK": "shop", "STOKER_SECRETS": secrets}
        command = (sys.executable, "-c", LOAD + script)
        return run(*command, cwd=ROOT, check=False, AWS_ENDPOINT_URL=endpoint, **variables)

    return python


def test_secrets_become_environment_variables(python):
    done = python("print(*map(os.getenv, ['DATABASE_URL', 'PORT', 'API_KEY']))", SECRETS)

    assert done.stdout == "postgres://shop:hunter2@db 5432 hunter2\n", done.stderr


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("ssm:/{stack}/missing", "KEY from ssm:/shop/missing: .*ParameterNotFound"),
        ("ssm:/{stack}/api-key#url", "not a JSON object with the key 'url'"),
        ("secretsmanager:{stack}/database#host", "not a JSON object with the key 'host'"),
        ("secretsmanager:binary", "it is binary"),
    ],
)
def test_a_secret_that_cannot_be_read_stops_the_start_and_no_value_is_shown(python, source, says):
    done = python("", f"KEY={source}")

    pytest.LineMatcher(done.stderr.splitlines()).re_match_lines([f".*ConfigError: .*{says}"])
    assert "hunter2" not in done.stderr


@pytest.mark.parametrize("variables", [{}, {"STOKER_STACK": "local", "STOKER_SECRETS": SECRETS}])
def test_without_secrets_to_read_no_client_is_imported(variables):
    script = LOAD + "print([it for it in sys.modules if 'boto' in it or 'parameters' in it])"

    assert run(sys.executable, "-c", script, cwd=ROOT, **variables).stdout == "[]\n"


def test_the_doctor_finds_a_secret_that_one_stack_lacks(endpoint, stored):
    def missing(stack):
        found = examine_stored(Stack(stack, endpoint), listed_in(SECRETS))
        return [it.problem.split()[0] for it in found]

    calls = set()
    with permissions.recording("shop", calls):
        assert missing("shop") == []
    assert missing("shop-staging") == ["DATABASE_URL", "PORT", "API_KEY"]
    assert {it for it, _ in calls} == {"secretsmanager:DescribeSecret", "ssm:DescribeParameters"}


def findings():
    result = CliRunner().invoke(stoker, ["doctor", "--json"], catch_exceptions=False)
    return [it["problem"] for it in json.loads(result.stdout)]


def test_the_doctor_follows_a_secret_into_the_template(project):
    secrets = '[tool.stoker.secrets]\nKEY = "ssm:/key"\n[tool.pytest'
    edit(project / "pyproject.toml", "[tool.pytest", secrets)

    problems = " ".join(findings())
    assert "does not call load_secrets" in problems
    assert "Scheduler's STOKER_SECRETS does not have KEY" in problems
    assert "LongWorker's role may not read KEY" in problems

    subprocess.run([sys.executable, "-m", "stoker", "template"], check=True)
    assert findings() == []

    edit(project / "template.yaml", "parameter/key", "parameter/other")
    assert len(findings()) == 3
    edit(project / "template.yaml", "parameter/other", "parameter/*")
    assert findings() == []


@pytest.mark.parametrize(
    ("overrides", "says"),
    [
        ('["SubnetIds=subnet-0a,subnet-1b", "SecurityGroupIds=sg-2c"]', None),
        ("""'SubnetIds="subnet-0a" SecurityGroupIds="sg-2c"'""", None),
        ('["SubnetIds=subnet-0a"]', "test sets no SecurityGroupIds"),
        ('"ParameterKey=SecurityGroupIds,ParameterValue=sg-2c"', "test sets no SubnetIds"),
        ('["SubnetIds=vpc-0a", "SecurityGroupIds=sg-2c"]', "SubnetIds=vpc-0a, which is not"),
    ],
)
def test_the_doctor_checks_each_environments_network(project, overrides, says):
    with Path("samconfig.toml").open("a") as config:
        config.write(f"[test.deploy.parameters]\nparameter_overrides = {overrides}\n")

    assert [says in it for it in findings()] == ([True] if says else [])


def test_the_doctor_finds_a_role_that_cannot_join_the_vpc(project):
    edit(project / "template.yaml", "- !If [InVpc, !Ref NetworkPolicy, !Ref AWS::NoValue]", "")

    assert [it.split()[0] for it in findings()] == ["Worker", "LongWorker"]


class Vpc:
    """A VPC with one subnet, which starts with no way out."""

    def __init__(self, ec2, endpoint):
        self.ec2, self.stack = ec2, Stack("shop", endpoint)
        self.id = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
        subnet = ec2.create_subnet(VpcId=self.id, CidrBlock="10.0.0.0/24")
        self.subnet = subnet["Subnet"]["SubnetId"]
        self.table = ec2.create_route_table(VpcId=self.id)["RouteTable"]["RouteTableId"]
        ec2.associate_route_table(RouteTableId=self.table, SubnetId=self.subnet)
        group = ec2.create_security_group(
            VpcId=self.id, GroupName=uuid.uuid4().hex, Description="a"
        )
        self.group = group["GroupId"]

    def route(self, **target):
        self.ec2.create_route(RouteTableId=self.table, DestinationCidrBlock="0.0.0.0/0", **target)

    def add_endpoint(self, service, kind, **options):
        name = f"com.amazonaws.us-east-1.{service}"
        self.ec2.create_vpc_endpoint(
            VpcId=self.id, ServiceName=name, VpcEndpointType=kind, **options
        )

    def problems(self):
        network = Network(vpc=self.id, subnets=(self.subnet,), groups=(self.group,))
        return " ".join(it.problem for it in examine_network(self.stack, network, SERVICES))


@pytest.fixture
def vpc(client, endpoint):
    return Vpc(client("ec2"), endpoint)


def test_a_subnet_without_nat_needs_an_endpoint_for_each_service(vpc):
    vpc.add_endpoint("sqs", "Interface", SubnetIds=[vpc.subnet])
    vpc.add_endpoint("s3", "Gateway")  # Which is not in the subnet's route table.
    assert "has no NAT, and has no endpoint for dynamodb, s3" in vpc.problems()

    for service in ("dynamodb", "s3"):
        vpc.add_endpoint(service, "Gateway", RouteTableIds=[vpc.table])
    calls = set()
    with permissions.recording("shop", calls):
        assert vpc.problems() == ""
    assert {action for action, _ in calls} == permissions.NETWORK


def test_a_public_subnet_is_no_way_out(vpc):
    vpc.route(GatewayId=vpc.ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"])

    assert "is public" in vpc.problems()


def test_nat_is_a_way_out_if_a_security_group_allows_https(vpc):
    nat = vpc.ec2.create_nat_gateway(SubnetId=vpc.subnet, ConnectivityType="private")
    vpc.route(NatGatewayId=nat["NatGateway"]["NatGatewayId"])
    assert vpc.problems() == ""

    everything = {"IpProtocol": "-1", "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}
    vpc.ec2.revoke_security_group_egress(GroupId=vpc.group, IpPermissions=[everything])
    assert "lets HTTPS out" in vpc.problems()


def test_the_quota_must_leave_room_for_the_scheduler():
    deployment = Template(ROOT / "template.yaml").deployment()

    assert not list(examine_quota(deployment, 56))
    [finding] = examine_quota(deployment, 55)
    assert "55 jobs at once" in finding.problem
