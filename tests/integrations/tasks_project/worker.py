import django

from tests.integrations.tasks_project.jobs import app

django.setup()

__all__ = ["app"]
