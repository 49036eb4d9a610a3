"""The entry point of the Lambda functions and the `stoker` command."""

import os

import django

from stoker.handlers import queue_handler, schedule_handler

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
django.setup()

from shop.jobs import app  # noqa: E402 (Models can be imported only after the setup.)

handle_queue = queue_handler(app)
handle_tick = schedule_handler(app)
