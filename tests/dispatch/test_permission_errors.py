"""What a producer without the stack's policy is told."""

import pytest
from botocore.exceptions import ClientError

from stoker import StackError
from stoker.backends.aws import Stack


def explanation(stack, code):
    with pytest.raises(StackError) as raised, Stack(stack).calling("the queue 'default'"):
        raise ClientError({"Error": {"Code": code, "Message": "No."}}, "GetQueueUrl")
    return str(raised.value)


@pytest.mark.parametrize(
    "code",
    [
        "AWS.SimpleQueueService.NonExistentQueue",
        "QueueDoesNotExist",
        "AccessDenied",
        "AccessDeniedException",
    ],
)
def test_an_answer_that_can_mean_no_permission_names_the_policy(code):
    assert "ProducerPolicyArn" in explanation("shop", code)


def test_a_missing_queue_may_still_be_a_wrong_stack_name():
    assert "the stack's name" in explanation("shop", "QueueDoesNotExist")


def test_the_local_stack_has_no_policies_to_blame():
    assert "polic" not in explanation("local", "QueueDoesNotExist").lower()
