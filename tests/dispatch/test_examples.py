"""The sends in docs/producers.md. Each really runs where its tools are installed."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.dispatching import examples, work
from tests.support.engines import queues_of
from tests.support.local import local_stack

GO_PACKAGES = Path("/usr/share/gocode")  # Debian: golang-github-aws-aws-sdk-go-v2-dev
PHP_PACKAGE = Path("/usr/share/php/AsyncAws/Sqs/autoload.php")  # Debian: php-async-aws-sqs


def example(language):
    [code] = [code for code in examples("producers.md", language) if "QUEUE_URL" in code]
    return code


@pytest.fixture
def invoice_seven_is_sent_once(app):
    invoices = []

    @app.job
    def send_invoice(invoice_id: int):
        invoices.append(invoice_id)

    return lambda: invoices == [7]


@pytest.fixture
def send(app, tmp_path, invoice_seven_is_sent_once):
    """Run a command twice against the local stack, and then a worker."""

    def send(*command, **settings):
        with local_stack(app) as services:
            settings["QUEUE_URL"] = queues_of(app).url("default")
            # Should a tool ignore its endpoint, its request still cannot leave this machine.
            settings |= {"https_proxy": services.endpoint, "no_proxy": "127.0.0.1"}
            for _ in range(2):
                subprocess.run(
                    command, env=services.environment() | settings, cwd=tmp_path, check=True
                )
            assert queues_of(app).depth("default").waiting == 2
            work(app)
        assert invoice_seven_is_sent_once()

    return send


def needs(program, package=None):
    present = shutil.which(program) and (package is None or package.exists())
    return pytest.mark.skipif(not present, reason=f"{program} or its AWS SDK is not installed")


@pytest.mark.parametrize(
    ("language", "literal", "to_json"),
    [
        ("sh", r"--message-body '(.*)'", {}),
        ("js", r"const message = (.*);", {r"(\w+):": r'"\1":'}),
        ("go", r"message := (.*)", {"object": ""}),
        ("php", r"\$message = (.*);", {"'": '"', "=>": ":", r"\[": "{", "]": "}"}),
    ],
)
def test_the_body_runs(jobs, invoice_seven_is_sent_once, language, literal, to_json):
    body = re.search(literal, example(language))[1]
    for pattern, replacement in to_json.items():
        body = re.sub(pattern, replacement, body)
    jobs.send(json.loads(body))
    jobs.drain()
    assert invoice_seven_is_sent_once()


@needs("aws")
def test_the_aws_cli(send):
    assert "--endpoint-url" in example("sh")
    send("sh", "-c", example("sh"))


@needs("go", GO_PACKAGES / "src/github.com/aws/aws-sdk-go-v2")
def test_go(send, tmp_path):
    # Debian's SDK is older than AWS_ENDPOINT_URL, and must be told the endpoint.
    resolver = (
        'sqs.WithEndpointResolver(sqs.EndpointResolverFromURL(os.Getenv("AWS_ENDPOINT_URL")))'
    )
    before, after = example("go").split("NewFromConfig(cfg)")
    (tmp_path / "main.go").write_text(f"{before}NewFromConfig(cfg, {resolver}){after}")
    offline = {"GO111MODULE": "off", "GOPATH": str(GO_PACKAGES), "CGO_ENABLED": "0"}
    subprocess.run(["go", "build", "main.go"], cwd=tmp_path, env=os.environ | offline, check=True)
    send("./main")


@needs("php", PHP_PACKAGE)
def test_php(send, tmp_path):
    (tmp_path / "vendor").mkdir()
    (tmp_path / "vendor/autoload.php").write_text(f"<?php require '{PHP_PACKAGE}';")
    (tmp_path / "send.php").write_text(example("php"))
    send("php", "send.php")


@needs("node")
def test_node_with_a_stand_in_for_its_sdk(jobs, tmp_path, invoice_seven_is_sent_once):
    sdk = tmp_path / "node_modules/@aws-sdk/client-sqs"
    sdk.mkdir(parents=True)
    (sdk / "index.js").write_text(
        "exports.SendMessageCommand = class { constructor(input) { this.input = input } };"
        "exports.SQSClient = class { send(command) { console.log(command.input.MessageBody) } };"
    )
    (tmp_path / "send.mjs").write_text(example("js"))
    jobs.send(subprocess.check_output(["node", "send.mjs"], cwd=tmp_path, text=True))
    jobs.drain()
    assert invoice_seven_is_sent_once()
