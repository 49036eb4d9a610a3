"""A Django 6 project whose tasks know nothing of Stoker."""

import os

SECRET_KEY = "not secret"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["SHOP_FILE"]}}
INSTALLED_APPS = ["django.contrib.contenttypes", "tests.integrations.tasks_project"]
TASKS = {
    "default": {
        "BACKEND": "stoker.integrations.django.tasks.StokerBackend",
        "QUEUES": ["default", "mail"],
    },
    "patient": {"BACKEND": "stoker.integrations.django.tasks.StokerBackend"},
    "immediate": {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"},
}
