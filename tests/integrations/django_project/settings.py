"""A Django project on the test's PostgreSQL, with each way of keeping connections."""

import os

import django

_SERVER = {
    "ENGINE": "django.db.backends.postgresql",
    "HOST": "127.0.0.1",
    "PORT": os.environ["DATABASE_PORT"],
    "USER": "postgres",
    "NAME": os.environ["DATABASE_NAME"],
}
_MIRROR = {**_SERVER, "TEST": {"MIRROR": "default"}}

HAS_POOLS = django.VERSION >= (5, 1)
DATABASES = {
    "default": _SERVER,
    "kept": {**_MIRROR, "CONN_MAX_AGE": None},
    "pooled": {**_MIRROR, "OPTIONS": {"pool": {"min_size": 4}} if HAS_POOLS else {}},
}
INSTALLED_APPS = ["tests.integrations.django_project"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
