"""A back end for `django.tasks`, which needs Django 6 or later."""

import django

from stoker.model.errors import ConfigError

if django.VERSION < (6, 0):
    raise ConfigError(f"django.tasks needs Django 6 or later, and this is {django.__version__}.")

from stoker.integrations.django.tasks.backend import StokerBackend, serve

__all__ = ["StokerBackend", "serve"]
