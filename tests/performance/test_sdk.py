"""The shortcuts taken with botocore change nothing that a request or the app can see."""

import gc
import json
from urllib.parse import urlsplit

import boto3
import pytest
from botocore.config import Config
from botocore.handlers import BUILTIN_HANDLERS

from stoker.backends.aws import Stack

ITEM = {"pk": {"S": 'é"\n\U0001f525'}, "expires": {"N": "1"}, "marks": {"SS": ["a", "b"]}}


class Intercepted(Exception):
    pass


def request_of(client):
    """What the client would send to the tests' loopback endpoint."""

    def intercept(request, **_):
        raise Intercepted(request)

    client.meta.events.register("before-send", intercept, unique_id="intercept")
    with pytest.raises(Intercepted) as caught:
        client.put_item(TableName="shop", Item=ITEM, ConditionExpression="attribute_exists(pk)")
    [request] = caught.value.args
    scope = request.headers["Authorization"].decode().split(",")[0].split("/")[2:]
    target = request.headers["X-Amz-Target"]
    assert request.headers.get("Host", b"").decode() in ("", urlsplit(request.url).netloc)
    return request.url, scope, target, json.loads(request.body)


@pytest.mark.parametrize(
    "settings",
    [{"AWS_DEFAULT_REGION": "eu-west-1"}, {"AWS_ENDPOINT_URL_DYNAMODB": "http://127.0.0.1:8"}],
    ids=["region", "endpoint"],
)
def test_each_call_to_the_table_is_addressed_and_signed_as_boto3s(monkeypatch, settings):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    expected = request_of(boto3.Session().client("dynamodb"))
    ours = Stack("shop").client("dynamodb")
    assert [request_of(ours), request_of(ours)] == [expected, expected]


@pytest.mark.parametrize(("service", "event"), [("s3", "PutObject"), ("sqs", "SendMessageBatch")])
def test_other_clients_get_the_handlers_that_boto3s_have(service, event):
    def handlers_of(client):
        stages = {spec[0].split(".")[0] for spec in BUILTIN_HANDLERS}
        search = client.meta.events._emitter._handlers.prefix_search
        found = {stage: search(f"{stage}.{service}.{event}") for stage in stages}
        # If another test has imported Powertools, it adds to the user agent, in any position.
        return {
            stage: sorted(
                (getattr(it, "__name__", type(it)) for it in handlers),
                key=lambda name: name == "add_powertools_feature",
            )
            for stage, handlers in found.items()
        }

    stack, config = Stack("shop"), Config(retries={"mode": "standard"})
    stack.client("dynamodb")

    expected = handlers_of(boto3.Session().client(service, config=config))
    assert handlers_of(stack.client(service)) == expected


def test_the_tables_pool_is_looked_up_once():
    pools = Stack("shop").client("dynamodb")._endpoint.http_session._manager

    assert pools.connection_from_url.cache_info().currsize == 0


@pytest.mark.parametrize("change", [lambda: None, gc.disable, gc.freeze])
def test_making_a_client_on_lambda_leaves_the_collector_as_the_app_set_it(monkeypatch, change):
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "Worker")
    try:
        change()
        before = gc.isenabled(), bool(gc.get_freeze_count())
        Stack("shop").client("dynamodb")
        assert (gc.isenabled(), bool(gc.get_freeze_count())) == before
    finally:
        gc.unfreeze()
        gc.enable()
