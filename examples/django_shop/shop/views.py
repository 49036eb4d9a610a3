"""The shop's pages. Each saves its data and dispatches a job in one transaction."""

from uuid import UUID

from django.contrib.admin.views.decorators import staff_member_required
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from shop.forms import OrderForm, PriceListForm
from shop.jobs import start_import, start_order
from shop.models import Order, PriceList, PriceListPart


def place_order(request: HttpRequest) -> HttpResponse:
    """Show the order form, or place the order."""
    form = OrderForm(request.POST) if request.method == "POST" else OrderForm()
    if not form.is_valid():
        return render(request, "shop/place_order.html", {"form": form})
    with transaction.atomic():
        order, _ = Order.objects.get_or_create(form.cleaned_data, id=form.cleaned_data["id"])
        start_order(order.pk)  # Sent after the commit, and never after a rollback.
    return redirect("order", order.pk)


def show_order(request: HttpRequest, order_id: UUID) -> HttpResponse:
    """Show how far an order has got."""
    return render(request, "shop/order.html", {"order": get_object_or_404(Order, pk=order_id)})


@staff_member_required
def upload_prices(request: HttpRequest) -> HttpResponse:
    """Show the latest price lists, or import a new one."""
    submitted = (request.POST, request.FILES) if request.method == "POST" else ()
    form = PriceListForm(*submitted)
    if not form.is_valid():
        latest = PriceList.objects.order_by("-pk")[:10]
        return render(request, "shop/prices.html", {"form": form, "price_lists": latest})
    rows = form.cleaned_data["file"]
    with transaction.atomic():
        price_list = PriceList.objects.create()
        for start in range(0, len(rows), PriceListPart.SIZE):
            price_list.parts.create(rows=rows[start : start + PriceListPart.SIZE])
        start_import(price_list.pk)
    return redirect("prices")
