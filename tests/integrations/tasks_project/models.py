"""Defines a task before any `ready` has run."""

from django.tasks import task


@task
def early():
    return "early"
