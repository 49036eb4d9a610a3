"""The one table, as PynamoDB sees it."""

from typing import Any

from pynamodb.attributes import NumberAttribute, UnicodeAttribute, UnicodeSetAttribute
from pynamodb.indexes import GlobalSecondaryIndex, KeysOnlyProjection
from pynamodb.models import Model

from stoker.backends.aws.sharding import StoredItem


class ShelfIndex(GlobalSecondaryIndex["Item"]):  # type: ignore[no-untyped-call]
    class Meta:
        index_name = "shelves"
        projection = KeysOnlyProjection()

    shelf = UnicodeAttribute(hash_key=True)
    place = UnicodeAttribute(range_key=True)


class Item(Model):
    key = UnicodeAttribute(hash_key=True, attr_name="pk")
    version = UnicodeAttribute()
    data = UnicodeAttribute()
    shelf = UnicodeAttribute(null=True)
    place = UnicodeAttribute(null=True)
    expires = NumberAttribute(null=True)
    marks = UnicodeSetAttribute(null=True)

    shelves = ShelfIndex()

    def record(self) -> StoredItem:
        """The item as a plain value."""
        return StoredItem(
            key=self.key,
            version=self.version,
            data=self.data,
            shelf=self.shelf,
            place=self.place,
            expires=None if self.expires is None else int(self.expires),
            marks=frozenset(self.marks or ()),
        )


def model_for(table: str, client: Any) -> type[Item]:
    class Bound(Item):
        class Meta:
            table_name = table
            billing_mode = "PAY_PER_REQUEST"

        shelves = ShelfIndex()

    # PynamoDB would build a session of its own: slow to start, and deaf to the stack's settings.
    Bound._get_connection().connection._client = client
    return Bound
