"""The shop's start-up."""

from django.apps import AppConfig

from stoker.integrations.django import install


class ShopConfig(AppConfig):
    """Makes every dispatch inside `transaction.atomic` wait for the commit."""

    name = "shop"

    def ready(self) -> None:
        from shop.jobs import app

        install(app)
