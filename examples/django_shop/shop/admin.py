"""What staff can edit in Django's admin."""

from django.contrib import admin

from shop.models import Order, Product

admin.site.register(Product, list_display=["sku", "name", "price", "stock"])
admin.site.register(Order, list_display=["id", "product", "quantity", "status", "placed_at"])
