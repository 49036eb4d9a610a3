"""Django: dispatching inside transactions, and cleaning connections around attempts."""

from stoker.integrations.django.transactions import install

__all__ = ["install"]
