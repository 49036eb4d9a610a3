import asyncio
import os
import time

from django.contrib.contenttypes.models import ContentType
from django.tasks import task


class Declined(Exception):
    pass


@task
def echo(*args, **kwargs):
    return [args, kwargs]


@task(queue_name="mail")
async def echo_async(value):
    await asyncio.sleep(0)
    return value


@task
def charge(card):
    raise Declined(f"bad card {card}")


@task
def unserializable():
    return object()


@task(takes_context=True)
def introspect(context, items):
    items.append("changed")
    result = context.task_result
    return [result.id, result.status, context.attempt, introspect.get_result(result.id).status]


@task(takes_context=True)
async def introspect_async(context):
    return context.attempt


@task(takes_context=True)
def flaky(context):
    if context.attempt == 1:
        raise Declined
    return context.attempt


@task
def stall():
    time.sleep(60)


@task(backend="immediate", priority=5)
def elsewhere():
    return os.getpid()


@task
def count_types():
    return ContentType.objects.count()
