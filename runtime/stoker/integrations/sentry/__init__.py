"""Sentry: errors and traces of attempts, and cron check-ins for schedules."""

from stoker.integrations.sentry.crons import monitor

__all__ = ["monitor"]
