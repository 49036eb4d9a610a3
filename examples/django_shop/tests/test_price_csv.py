from decimal import Decimal

import pytest
from shop.price_csv import MAX_BYTES, InvalidPriceList, Row, read_prices

HEADER = "sku,name,price\n"


@pytest.mark.parametrize(
    "text",
    [
        "sku,name,price\n007,Café table,1234.50",
        "\ufeffsku,name,price\r\n007,Café table,1234.5\r\n,,\r\n",
        "Spring prices\n\nSKU;Name;Price\n007;Café table;1.234,50 €\n",
        'Price, Colour, SKU, Name,\n"€1,234.50", red, 007, Café\xa0table ,\n',
        '"sku"\t"name"\t"price"\n007\tCafé table\t1 234,50\n',
    ],
)
def test_a_file_is_read_however_it_was_saved(text):
    assert read_prices(text.encode()) == [Row("007", "Café table", Decimal("1234.50"))]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a header line"),
        ("sku,name,cost\nA,Mug,1", "columns sku, name and price"),
        ("sku,name,price,price\nA,Mug,1,2", "two columns called 'price'"),
        (HEADER, "no products"),
        (HEADER + "A,Mug,1.234", "Line 2: the price '1.234' is ambiguous"),
        (HEADER + "A,Mug,1.234.50", "not an amount"),
        (HEADER + "A,Mug,-5", "not an amount"),
        (HEADER + "A,Mug,$5", "not an amount in euros"),
        (HEADER + "A,Mug,100000000", "too large"),
        (HEADER + "A,Mug,12,50", "Line 2: a value has no column name"),
        (HEADER + "A,Mug,1\n\nA,Mug,2", "Line 4: the SKU 'A' is on an earlier line"),
        (HEADER + 'A,"Mug,1\nB,Pot,2', "Line 2: check its quotation marks"),
        (HEADER + "A\u200b,Mug,1", "invisible character"),
        (HEADER + "A" * 41 + ",Mug,1", "longer than 40"),
        (HEADER + "A\n" * 50, "The rest of the file was not checked"),
    ],
)
def test_an_error_names_its_cause(text, message):
    with pytest.raises(InvalidPriceList) as raised:
        read_prices(text.encode())
    assert message in " ".join(raised.value.args)


def test_a_name_may_contain_joined_emoji():
    name = "Apron \U0001f469\u200d\U0001f373"
    assert read_prices(f"{HEADER}A,{name},9".encode()) == [Row("A", name, Decimal(9))]


def test_another_encoding_is_refused():
    with pytest.raises(InvalidPriceList, match="CSV UTF-8"):
        read_prices(f"{HEADER}A,Café,1".encode("cp1252"))


def test_an_oversized_file_is_refused():
    with pytest.raises(InvalidPriceList, match="over 5 MB"):
        read_prices(b"x" * (MAX_BYTES + 1))
