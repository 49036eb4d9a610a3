"""The forms of the shop's pages."""

from uuid import uuid4

from django import forms

from shop.models import Product
from shop.price_csv import MAX_BYTES, InvalidPriceList, Row, read_prices


class OrderForm(forms.Form):
    """An order. The form carries its id, so submitting it twice places one order."""

    id = forms.UUIDField(initial=uuid4, widget=forms.HiddenInput)
    product = forms.ModelChoiceField(Product.objects.filter(stock__gt=0), to_field_name="sku")
    quantity = forms.IntegerField(min_value=1, max_value=1_000, initial=1)
    address = forms.CharField(max_length=300)


class PriceListForm(forms.Form):
    """A price list. The file is checked at once, while the person who can fix it is there."""

    file = forms.FileField(help_text="A CSV file with the columns sku, name and price.")

    def clean_file(self) -> list[Row]:
        try:
            return read_prices(self.cleaned_data["file"].read(MAX_BYTES + 1))
        except InvalidPriceList as error:
            raise forms.ValidationError(list(error.args)) from None
