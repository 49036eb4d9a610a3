"""Reading a price list from a CSV file, as a spreadsheet saves it or a person types it."""

import csv
import io
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import zip_longest
from typing import NamedTuple

MAX_BYTES = 5_000_000
MAX_ERRORS = 10
COLUMNS = ("sku", "name", "price")

# Up to two decimals, so a separator before three digits can only mark thousands.
_PRICE = re.compile(
    r"(?P<whole>\d+|[1-9]\d{0,2}(?P<mark>[., '\u2019])\d{3}(?:(?P=mark)\d{3})*)?"
    r"(?:(?!(?P=mark))[.,](?P<cents>\d{1,2}))?"
)
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_CURRENCY = re.compile(r"^(€|EUR) ?| ?(€|EUR)$", re.IGNORECASE)


class Row(NamedTuple):
    """One product in a price list."""

    sku: str
    name: str
    price: Decimal


class InvalidPriceList(Exception):
    """The file cannot be imported. Each of its arguments describes one problem."""


def read_prices(data: bytes) -> list[Row]:
    """Every product in a file, or `InvalidPriceList` if any line is wrong."""
    if len(data) > MAX_BYTES:
        raise InvalidPriceList(f"The file is over {MAX_BYTES // 1_000_000} MB. Split it in parts.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidPriceList('The file is not UTF-8 text. Save it as "CSV UTF-8".') from None
    header, lines = _find_header(text)
    rows: dict[str, Row] = {}
    errors: list[str] = []
    for number, cells in lines:
        try:
            row = _row(header, cells)
            if rows.setdefault(row.sku, row) != row:
                raise ValueError(f"the SKU {row.sku!r} is on an earlier line with other values.")
        except ValueError as error:
            errors.append(f"Line {number}: {error}")
            if len(errors) == MAX_ERRORS:
                raise InvalidPriceList(*errors, "The rest of the file was not checked.") from None
    if errors or not rows:
        raise InvalidPriceList(*errors or ["The file has a header but no products."])
    return list(rows.values())


def _find_header(text: str) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The column names and the lines after them. A title above them is ignored."""
    first_lines = io.StringIO(text, newline=None).readlines()[:20]
    for position, line in enumerate(first_lines):
        for delimiter in ",;\t|":
            header = [_tidy(cell).strip('"').lower() for cell in line.split(delimiter)]
            if set(COLUMNS) <= set(header):
                if repeated := [name for name in COLUMNS if header.count(name) > 1]:
                    raise InvalidPriceList(f"The header has two columns called {repeated[0]!r}.")
                return header, _lines(text, delimiter, after=position + 1)
    raise InvalidPriceList("The file needs a header line with the columns sku, name and price.")


def _lines(text: str, delimiter: str, after: int) -> Iterator[tuple[int, list[str]]]:
    source = io.StringIO(text, newline=None).readlines()[after:]
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = after + 1
    try:
        for cells in reader:
            if any(cells := [_tidy(cell) for cell in cells]):
                yield number, cells
            number = after + reader.line_num + 1
    except csv.Error as error:
        raise InvalidPriceList(f"Line {number}: check its quotation marks ({error}).") from None


def _row(header: list[str], cells: list[str]) -> Row:
    if any(cell and not name for name, cell in zip_longest(header, cells)):
        raise ValueError("a value has no column name. Put values that contain a comma in quotes.")
    values = dict(zip(header, cells, strict=False))
    for name, longest in (("sku", 40), ("name", 200), ("price", 30)):
        if not values.get(name):
            raise ValueError(f"the {name} is missing.")
        if len(values[name]) > longest:
            raise ValueError(f"the {name} is longer than {longest} characters.")
        # Joiners are invisible too, but Persian and emoji need them.
        if not re.sub("[\u200c\u200d]", "", values[name]).isprintable():
            raise ValueError(f"the {name} {values[name]!r} contains an invisible character.")
    return Row(values["sku"], values["name"], _price(values["price"]))


def _price(text: str) -> Decimal:
    number = _CURRENCY.sub("", text)
    if _AMBIGUOUS.fullmatch(number):
        raise ValueError(f"the price {text!r} is ambiguous. Write it with two decimals.")
    if not number or (match := _PRICE.fullmatch(number)) is None:
        raise ValueError(f"the price {text!r} is not an amount in euros, such as 12.50.")
    whole = re.sub(r"\D", "", match["whole"] or "0")
    price = Decimal(f"{whole}.{match['cents'] or '':0<2}")
    if price >= 100_000_000:
        raise ValueError(f"the price {text!r} is too large.")
    return price


def _tidy(cell: str) -> str:
    return " ".join(cell.split())
