"""The shop's pages. Each saves its data and dispatches a job in one transaction."""

from contextlib import suppress
from http import HTTPStatus
from uuid import UUID

from django.contrib.admin.views.decorators import staff_member_required
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from shop.forms import OrderForm, PriceListForm
from shop.jobs import app, start_import, start_order
from shop.models import Order, PriceList, PriceListPart
from stoker import Refused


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
    return redirect("price-list", price_list.pk)


@staff_member_required
def show_price_list(request: HttpRequest, price_list_id: int) -> HttpResponse:
    """Show how far a price list's check and its import have got."""
    context = {
        "price_list": get_object_or_404(PriceList, pk=price_list_id),
        "check": app.status(f"check-{price_list_id}").progress,
    }
    with suppress(Refused):  # There is no batch until the check has passed.
        context["batch"] = app.progress(f"prices-{price_list_id}-parts")
    return render(request, "shop/price_list.html", context)


@staff_member_required
@require_POST
def decide_price_list(request: HttpRequest, price_list_id: int) -> HttpResponse:
    """Approve or reject a price list, by sending its job the signal that it waits for."""
    try:
        app.signal(f"check-{price_list_id}", "approval", "approve" in request.POST)
    except Refused:
        return HttpResponse("This list no longer waits for a decision.", status=HTTPStatus.CONFLICT)
    return redirect("price-list", price_list_id)
