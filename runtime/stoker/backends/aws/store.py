"""The requests that Stoker makes to DynamoDB."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from stoker.backends.aws.sharding import StoredItem
from stoker.backends.aws.stack import Stack

if TYPE_CHECKING:
    from stoker.backends.aws.table import Item

_IS_ABSENT = "attribute_not_exists(pk)"
_PAST_EVERY_KEY = "\U0010ffff"


class DynamoTable:
    """The stack's table. `sharding.Table` describes these operations.

    `get` and `put` use PynamoDB's client without its model, so a plain job never imports it.
    """

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._bound: tuple[object, type[Item]] | None = None

    @property
    def model(self) -> "type[Item]":
        """The PynamoDB model, bound to this process's client."""
        client = self._stack.client("dynamodb")
        if self._bound is None or self._bound[0] is not client:
            from stoker.backends.aws.table import model_for

            self._bound = client, model_for(self._stack.name, client)
        return self._bound[1]

    def prepare(self, fully: bool) -> None:
        """Load the client, which is all that `get` and `put` need. The rest need PynamoDB too."""
        self._stack.prepare("dynamodb")
        if fully:
            import_module("stoker.backends.aws.table")

    def get(self, key: str) -> StoredItem | None:
        """Read an item consistently."""
        with self._stack.calling("the table"):
            answer = self._stack.client("dynamodb").get_item(
                TableName=self._stack.name, Key={"pk": {"S": key}}, ConsistentRead=True
            )
        return item_of(answer["Item"]) if "Item" in answer else None

    def get_many(self, keys: Sequence[str]) -> list[StoredItem]:
        """Read up to 100 items consistently."""
        with self._stack.calling("the table"):
            return [item.record() for item in self.model.batch_get(keys, consistent_read=True)]

    def put(self, item: StoredItem, replacing: str | None) -> bool:
        """Write an item, on the condition of its version."""
        condition, versions = _IS_ABSENT, {":own": {"S": item.version}}
        if replacing:
            condition, versions[":seen"] = "version = :seen", {"S": replacing}
        request = self._put_request(item, f"{condition} OR version = :own")
        request["ExpressionAttributeValues"] = versions
        with self._stack.calling("the table"):
            client = self._stack.client("dynamodb")
            return _passes(lambda: client.put_item(**request))

    def delete(self, key: str, version: str) -> bool:
        """Delete an item, on the condition of its version."""
        with self._stack.calling("the table"):
            model = self.model
            condition = (model.version == version) | model.key.does_not_exist()
            return _passes(lambda: model(key).delete(condition))

    def mark(self, key: str, mark: str) -> StoredItem | None:
        """Add to an item's set of marks."""
        with self._stack.calling("the table"):
            model = self.model
            item = model(key)
            marked = _passes(lambda: item.update([model.marks.add({mark})], model.key.exists()))
            return item.record() if marked else None

    def places(
        self, shelf: str, *, after: str, before: str, newest_first: bool, most: int
    ) -> list[str]:
        """Query one shard of the index."""
        if after >= before:
            return []
        with self._stack.calling("the table"):
            model = self.model
            # BETWEEN includes its bounds, so there may be two to leave out.
            items = model.shelves.query(
                shelf,
                model.place.between(after, before),
                scan_index_forward=not newest_first,
                limit=most + 2,
            )
            return [item.place for item in items if after < item.place < before][:most]

    def shelves(self, *, after: str | None, most: int) -> list[str]:
        """Scan a part of the index for the names of its shards."""
        # Starting past the last possible entry of a shard skips the rest of it, however long.
        start = {"shelf": after, "place": _PAST_EVERY_KEY, "pk": _PAST_EVERY_KEY}
        key = {name: {"S": value} for name, value in start.items()} if after else None
        with self._stack.calling("the table"):
            items = self.model.shelves.scan(limit=most, last_evaluated_key=key)
            return list(dict.fromkeys(item.shelf for item in items))

    def as_transaction_item(self, item: StoredItem) -> dict[str, Any]:
        """The creation of an item, as an entry for `TransactWriteItems`."""
        return {"Put": self._put_request(item, _IS_ABSENT)}

    def _put_request(self, item: StoredItem, condition: str) -> dict[str, Any]:
        values = attributes_of(item)
        return {"TableName": self._stack.name, "Item": values, "ConditionExpression": condition}


def attributes_of(item: StoredItem) -> dict[str, dict[str, Any]]:
    """An item in DynamoDB's wire format, as `Item` reads it back."""
    attributes = (
        ("pk", "S", item.key),
        ("version", "S", item.version),
        ("data", "S", item.data),
        ("shelf", "S", item.shelf),
        ("place", "S", item.place),
        ("expires", "N", None if item.expires is None else str(item.expires)),
        ("marks", "SS", list(item.marks) or None),
    )
    return {name: {kind: value} for name, kind, value in attributes if value is not None}


def item_of(attributes: dict[str, dict[str, Any]]) -> StoredItem:
    """The reverse of `attributes_of`."""
    values = {name: value for name, typed in attributes.items() for value in typed.values()}
    return StoredItem(
        key=values["pk"],
        version=values["version"],
        data=values["data"],
        shelf=values.get("shelf"),
        place=values.get("place"),
        expires=int(float(values["expires"])) if "expires" in values else None,
        marks=frozenset(values.get("marks", ())),
    )


def _passes(write: Callable[[], object]) -> bool:
    try:
        write()
    except Exception as error:
        # A model wraps the error, and a client does not.
        cause = getattr(error, "cause", error)
        answer = getattr(cause, "response", None) or {}
        if answer.get("Error", {}).get("Code") == "ConditionalCheckFailedException":
            return False
        raise
    return True
