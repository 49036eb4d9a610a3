"""The shortcuts taken with botocore change nothing that a request or the app can see."""

import gc
import json

import boto3
import pytest

from stoker.backends.aws import Stack


class Intercepted(Exception):
    pass


def request_of(client):
    """What the client would send to the tests' loopback endpoint."""

    def intercept(request, **_):
        raise Intercepted(request)

    client.meta.events.register("before-send", intercept, unique_id="intercept")
    with pytest.raises(Intercepted) as caught:
        client.get_item(TableName="shop", Key={"pk": {"S": "a"}})
    [request] = caught.value.args
    scope = request.headers["Authorization"].decode().split(",")[0].split("/")[2:]
    return request.url, scope, json.loads(request.body)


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
