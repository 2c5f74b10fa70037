"""The events in a dump by `kcat -J`, which writes each Kafka message with its key and its payload as strings.

https://github.com/edenhill/kcat/blob/master/json.c
"""

from typing import Any

from onerow.commands.cdc.formats.exact_json import UnusableEventError, loads
from onerow.commands.cdc.request import Request

_TABLE_FIELDS = [f"__{prefix}{part}" for prefix in ("", "source_") for part in ("db", "schema", "table")]


def is_message(record: Any) -> bool:
    return isinstance(record, dict) and record.keys() >= {"topic", "partition", "offset", "payload"}


def key_of(message: dict[str, Any]) -> Any:
    return without_schema(_parsed(message.get("key")))


def without_schema(value: Any) -> Any:
    return value["payload"] if isinstance(value, dict) and value.keys() == {"schema", "payload"} else value


def _parsed(value: Any) -> Any:
    return loads(value) if isinstance(value, str) else value


class Topics:
    """Follows the messages of a run, since what a tombstone means depends on those before it."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._deleted: set[tuple[str, str]] = set()  # keys whose newest event is a delete
        self._partitions: set[tuple[str, int]] = set()
        self._flattened: dict[str, dict[str, Any] | None] = {}  # by topic: the fields that name its table

    def event(self, message: dict[str, Any]) -> Any:
        """None for a message that changes nothing."""
        if "payload_error" in message:
            raise UnusableEventError("kcat could not decode the message")
        record, topic = _parsed(message["payload"]), message["topic"]
        if self._request.format != "debezium":
            return record
        event, key = without_schema(record), (topic, str(message.get("key")))
        is_first = (topic, message["partition"]) not in self._partitions
        self._partitions.add((topic, message["partition"]))
        if event is None:
            return None if key in self._deleted else self._tombstone(message, is_first=is_first)
        if "op" in event and event.keys() & {"before", "after", "source"}:
            self._flattened[topic], is_delete = None, event["op"] == "d"
        elif event.keys() == {"ts_ms"} or event.keys() >= {"ddl", "source"} or "data_collections" in event:
            return None  # a heartbeat, a schema change or a transaction marker
        else:
            if not event.keys() & {"__table", "__source_table"}:  # or several topics would be mixed unseen
                event["__table"] = topic
            self._flattened[topic] = {name: event[name] for name in _TABLE_FIELDS if name in event}
            is_delete = event.get("__deleted") in ("true", True) or event.get("__op") == "d"
        (self._deleted.add if is_delete else self._deleted.discard)(key)
        return record

    def _tombstone(self, message: dict[str, Any], *, is_first: bool) -> Any:
        """One that follows no delete: a transform or compaction dropped that event, or an earlier dump has it."""
        topic, record = message["topic"], _parsed(message.get("key"))
        by_topic = {"__table": self._request.origin or topic} if self._request.positioned is False else None
        if (table := self._flattened.get(topic, by_topic)) is not None:
            without_schema(record).update(table, __deleted="true")
            return record
        if is_first:
            return None
        raise UnusableEventError("the tombstone follows no delete, as in a compacted topic, and so has no position")
