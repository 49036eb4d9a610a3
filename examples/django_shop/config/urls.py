"""The shop's pages."""

from django.contrib import admin
from django.urls import path
from shop import views

urlpatterns = [
    path("", views.place_order, name="place-order"),
    path("orders/<uuid:order_id>/", views.show_order, name="order"),
    path("prices/", views.upload_prices, name="prices"),
    path("prices/<int:price_list_id>/", views.show_price_list, name="price-list"),
    path("prices/<int:price_list_id>/decision/", views.decide_price_list, name="decision"),
    path("admin/", admin.site.urls),
]
