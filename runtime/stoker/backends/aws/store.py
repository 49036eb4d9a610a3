"""The requests that Stoker makes to DynamoDB."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from stoker.backends.aws.sharding import StoredItem
from stoker.backends.aws.stack import Stack

if TYPE_CHECKING:
    from stoker.backends.aws.table import Item

_IS_ABSENT = "attribute_not_exists(pk)"
_PAST_EVERY_KEY = "\U0010ffff"


class DynamoTable:
    """The stack's table. `sharding.Table` describes these operations."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._bound: tuple[object, type[Item]] | None = None

    @property
    def model(self) -> "type[Item]":
        client = self._stack.client("dynamodb")
        if self._bound is None or self._bound[0] is not client:
            from stoker.backends.aws.table import model_for

            self._bound = client, model_for(self._stack.name, client)
        return self._bound[1]

    def get(self, key: str) -> StoredItem | None:
        with self._stack.calling("the table"):
            model = self.model
            try:
                return model.get(key, consistent_read=True).record()
            except model.DoesNotExist:
                return None

    def get_many(self, keys: Sequence[str]) -> list[StoredItem]:
        with self._stack.calling("the table"):
            return [item.record() for item in self.model.batch_get(keys, consistent_read=True)]

    def put(self, record: StoredItem, replacing: str | None) -> bool:
        # Every job writes twice, and a model and a condition object would add a tenth to its CPU.
        condition, versions = _IS_ABSENT, {":own": {"S": record.version}}
        if replacing:
            condition, versions[":seen"] = "version = :seen", {"S": replacing}
        request = self._put_request(record, f"{condition} OR version = :own")
        request |= {"ExpressionAttributeValues": versions, "ReturnConsumedCapacity": "NONE"}
        with self._stack.calling("the table"):
            connection = self.model._get_connection().connection
            return _passes(lambda: connection.dispatch("PutItem", request))

    def delete(self, key: str, version: str) -> bool:
        with self._stack.calling("the table"):
            model = self.model
            condition = (model.version == version) | model.key.does_not_exist()
            return _passes(lambda: model(key).delete(condition))

    def mark(self, key: str, mark: str) -> StoredItem | None:
        with self._stack.calling("the table"):
            model = self.model
            item = model(key)
            marked = _passes(lambda: item.update([model.marks.add({mark})], model.key.exists()))
            return item.record() if marked else None

    def places(
        self, shelf: str, *, after: str, before: str, newest_first: bool, most: int
    ) -> list[str]:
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
        # Starting past the last possible entry of a shelf skips the rest of it, however long.
        start = {"shelf": after, "place": _PAST_EVERY_KEY, "pk": _PAST_EVERY_KEY}
        key = {name: {"S": value} for name, value in start.items()} if after else None
        with self._stack.calling("the table"):
            items = self.model.shelves.scan(limit=most, last_evaluated_key=key)
            return list(dict.fromkeys(item.shelf for item in items))

    def as_transaction_item(self, record: StoredItem) -> dict[str, Any]:
        return {"Put": self._put_request(record, _IS_ABSENT)}

    def _put_request(self, record: StoredItem, condition: str) -> dict[str, Any]:
        item = attributes_of(record)
        return {"TableName": self._stack.name, "Item": item, "ConditionExpression": condition}


def attributes_of(record: StoredItem) -> dict[str, dict[str, Any]]:
    """A record as DynamoDB takes it, and as `Item` reads it back."""
    attributes = (
        ("pk", "S", record.key),
        ("version", "S", record.version),
        ("data", "S", record.data),
        ("shelf", "S", record.shelf),
        ("place", "S", record.place),
        ("expires", "N", None if record.expires is None else str(record.expires)),
        ("marks", "SS", list(record.marks) or None),
    )
    return {name: {kind: value} for name, kind, value in attributes if value is not None}


def _passes(write: Callable[[], object]) -> bool:
    try:
        write()
    except Exception as error:
        # A model wraps the error, and a connection does not.
        cause = getattr(error, "cause", error)
        answer = getattr(cause, "response", None) or {}
        if answer.get("Error", {}).get("Code") == "ConditionalCheckFailedException":
            return False
        raise
    return True
