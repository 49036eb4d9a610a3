"""A web process: `enqueue` prints the ids of some tasks, and `read` prints their results."""

import json
import sys

import django
from django.core.management import call_command
from django.db import transaction
from django.tasks import default_task_backend


def enqueue():
    from django.contrib.contenttypes.models import ContentType

    from tests.integrations.tasks_project import tasks

    call_command("migrate", verbosity=0)
    for commits in (False, True):
        with transaction.atomic():
            ContentType.objects.create(app_label="shop", model="order")
            counted = tasks.count_types.enqueue()
            transaction.set_rollback(not commits)
    results = [
        counted,
        tasks.echo.enqueue(1, b=0.5),
        tasks.echo_async.enqueue("x" * 100_000),
        tasks.charge.enqueue("4242-4242"),
        tasks.elsewhere.using(backend="default", priority=0).enqueue(),
    ]
    for result in results:
        result.refresh()
    return {result.id: result.status for result in results}


def read(*ids):
    return [
        result.errors[0].exception_class_path if result.errors else result.return_value
        for result in map(default_task_backend.get_result, ids)
    ]


if __name__ == "__main__":
    django.setup()
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
