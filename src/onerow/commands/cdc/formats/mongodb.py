"""Debezium's MongoDB events, whose documents are strings of extended JSON, as ordinary Debezium events.

https://debezium.io/documentation/reference/stable/connectors/mongodb.html#mongodb-events
"""

from datetime import UTC, datetime, timedelta
from typing import Any

from onerow.commands.cdc.formats.exact_json import Number, UnusableEventError, loads

PARTIAL = "_onerow_partial"  # marks an update that has only the fields that changed
_EPOCH = datetime.fromtimestamp(0, UTC)


def is_event(event: Any) -> bool:
    source = event.get("source") if isinstance(event, dict) and "op" in event else None
    return isinstance(source, dict) and source.get("connector") == "mongodb"


def plain_event(event: dict[str, Any], key: Any) -> dict[str, Any]:
    """`key` is that of the Kafka message, if the log has it."""
    before, after = _document(event.get("before") or event.get("filter")), _document(event.get("after"))
    plain = {"op": event["op"], "source": event["source"] | {"table": event["source"].get("collection")}}
    plain["ts_ms"] = event.get("ts_ms")
    if after is not None or event["op"] not in ("u", "d"):
        return plain | {"after": after}
    if before is None and not key:
        raise UnusableEventError("only the message's key has this event's _id. Dump the topic with kcat -J")
    identity = {"_id": before["_id"] if before else _document(key["id"])}
    if event["op"] == "d":
        return plain | {"before": before or identity}
    changes = event.get("updateDescription") or {}
    fields = (_document(changes.get("updatedFields")) or {}) | dict.fromkeys(changes.get("removedFields") or ())
    if not changes or changes.get("truncatedArrays") or any("." in name for name in fields):
        raise UnusableEventError(
            "the update changes part of a field, and lacks the document. Set capture.mode=change_streams_update_full"
        )
    return plain | {"after": identity | fields, PARTIAL: True}


def _document(text: Any) -> Any:
    """A transform may have turned the string into an object already."""
    return loads(text, object_hook=_value) if isinstance(text, str) else text


def _value(wrapper: dict[str, Any]) -> Any:
    """Documents are in MongoDB's strict form, and keys and updates in its relaxed one. Both must give one value."""
    match wrapper:
        case {"$oid": text} | {"$binary": {"base64": text}} | {"$binary": text}:
            return text
        case {"$numberLong": digits} | {"$numberInt": digits}:
            return int(digits)
        case {"$numberDecimal": digits} | {"$numberDouble": digits}:
            return Number(digits) if digits[-1].isdigit() else digits  # or NaN or Infinity
        case {"$date": int() | str() as time}:
            try:
                moment = (
                    datetime.fromisoformat(time) if isinstance(time, str) else _EPOCH + timedelta(milliseconds=time)
                )
            except OverflowError:  # beyond the year 9999, where both forms count milliseconds
                return wrapper
            return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return wrapper
