"""Products, orders and uploaded price lists."""

from uuid import uuid4

from django.core.serializers.json import DjangoJSONEncoder
from django.db import models


class PriceList(models.Model):
    """An uploaded CSV file of names and prices."""

    class Status(models.TextChoices):
        CHECKING = "checking"
        NEEDS_APPROVAL = "needs approval"
        REJECTED = "rejected"
        IMPORTING = "importing"
        IMPORTED = "imported"
        FAILED = "failed"

    status = models.CharField(max_length=20, choices=Status, default=Status.CHECKING)
    uploaded_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return f"Price list {self.pk}"

    @property
    def is_finished(self) -> bool:
        return self.status in (self.Status.REJECTED, self.Status.IMPORTED, self.Status.FAILED)


class PriceListPart(models.Model):
    """As many rows of a price list as one job imports, each as its SKU, name and price."""

    SIZE = 500

    price_list = models.ForeignKey(PriceList, models.CASCADE, related_name="parts")
    rows = models.JSONField(encoder=DjangoJSONEncoder)

    def __str__(self) -> str:
        return f"Part {self.pk}"


class Product(models.Model):
    """Something that the shop sells."""

    sku = models.CharField(max_length=40, unique=True)
    name = models.CharField(max_length=200)
    price = models.DecimalField(max_digits=10, decimal_places=2)
    stock = models.PositiveIntegerField(default=0)
    # The list that set the name and the price, so that an older one cannot overwrite them.
    price_list = models.ForeignKey(PriceList, models.PROTECT, null=True, editable=False)

    def __str__(self) -> str:
        return f"{self.name} (€{self.price})"


class Order(models.Model):
    """An order for one product. Its status tells a repeated job what is already done."""

    class Status(models.TextChoices):
        PLACED = "placed"
        OUT_OF_STOCK = "out of stock"
        RESERVED = "reserved"
        SHIPPED = "shipped"

    id = models.UUIDField(primary_key=True, default=uuid4, editable=False)
    product = models.ForeignKey(Product, models.PROTECT)
    quantity = models.PositiveIntegerField()
    address = models.CharField(max_length=300)
    status = models.CharField(max_length=20, choices=Status, default=Status.PLACED, db_index=True)
    tracking_number = models.CharField(max_length=100, blank=True)
    placed_at = models.DateTimeField(auto_now_add=True)
    announced_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return f"Order {self.pk}"
