from django.apps import AppConfig
from django.tasks.signals import task_finished

from stoker import Retry
from stoker.integrations.django import install
from stoker.integrations.django.tasks import serve
from tests.integrations.tasks_project.jobs import app


class ShopConfig(AppConfig):
    name = "tests.integrations.tasks_project"

    def ready(self):
        install(app)
        serve(app)
        serve(app, "patient", timeout=0.2, retry=Retry(tries=2))
        serve(app, "immediate")
        task_finished.connect(announce)


def announce(task_result, **_):
    print(f"{task_result.task.name} is {task_result.status}", flush=True)
