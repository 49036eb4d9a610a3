"""The one table, as PynamoDB sees it."""

from typing import Any

from pynamodb.attributes import NumberAttribute, UnicodeAttribute, UnicodeSetAttribute
from pynamodb.indexes import GlobalSecondaryIndex, KeysOnlyProjection
from pynamodb.models import Model

from stoker.backends.aws.sharding import StoredItem


class PartitionIndex(GlobalSecondaryIndex["Item"]):  # type: ignore[no-untyped-call]
    """The keys-only index. `shelf` is a shard of a partition, and `place` the sort key."""

    class Meta:
        index_name = "shelves"
        projection = KeysOnlyProjection()

    shelf = UnicodeAttribute(hash_key=True)
    place = UnicodeAttribute(range_key=True)


class Item(Model):
    """One item of the table."""

    key = UnicodeAttribute(hash_key=True, attr_name="pk")
    version = UnicodeAttribute()
    data = UnicodeAttribute()
    shelf = UnicodeAttribute(null=True)
    place = UnicodeAttribute(null=True)
    expires = NumberAttribute(null=True)
    marks = UnicodeSetAttribute(null=True)

    shelves = PartitionIndex()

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
    """A model of the table with this name, which uses this client."""

    class Bound(Item):
        class Meta:
            table_name = table
            billing_mode = "PAY_PER_REQUEST"

        shelves = PartitionIndex()

    # PynamoDB would build a session of its own: it is slow, and ignores the stack's settings.
    Bound._get_connection().connection._client = client
    return Bound
