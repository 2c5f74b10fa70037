"""Change logs in the wrappers of the tools that save them."""

import json
from decimal import Decimal

import pytest

import onerow

OID = "596e275826f08b2730779e1f"


@pytest.fixture
def run(write, duck):
    def apply(*records, format="debezium", key="id", between="\n", table_name="t", **options):
        write("log.jsonl", between.join(at if isinstance(at, str) else json.dumps(at) for at in records))
        onerow.cdc("log.jsonl", duck.at(table_name), key=key, format=format, **options)
        return duck.sql(f"SELECT * FROM {table_name} ORDER BY ALL")

    return apply


def event(op, key, lsn, value="v", table="orders", schema="public"):
    image = {"before" if op == "d" else "after": {"id": key, "v": value}}
    return {"op": op, **image, "source": {"lsn": lsn, "schema": schema, "table": table}}


def message(key, payload, topic="db.public.orders"):
    texts = {"key": json.dumps({"id": key}), "payload": payload and json.dumps(payload)}
    return {"topic": topic, "partition": 0, "offset": 1, "tstype": "create", "ts": 1, "broker": 1, **texts}


def test_kcat_with_tombstones_and_long_numbers(run):
    log = [message(9, None), message(1, event("c", 1, 1, 0.5)), message(2, event("c", 2, 2, 1))]
    log += [message(2, event("d", 2, 3)), message(2, None)]
    log[1]["payload"] = log[1]["payload"].replace("0.5", "0.12345678901234567891")
    assert run(*log) == [(1, Decimal("0.12345678901234567891"))]


def test_a_tombstone_deletes_in_a_flattened_topic(run):
    log = [message(key, {"id": key, "v": "a"}) for key in (1, 2, 3)]
    assert run(*log, message(1, None)) == [(2, "a"), (3, "a")]
    assert run(message(2, None)) == [(3, "a")]
    with pytest.raises(onerow.InputError, match="several tables"):
        run(log[0], message(1, {"id": 1}, topic="db.public.users"))


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (message(1, None), "the tombstone follows no delete"),
        (message(1, None) | {"payload_error": "no schema"}, "kcat could not decode"),
        (message(1, None) | {"payload": "\0\0avro"}, "the record holds no event"),
        ('{"topic": "cut', "not valid JSON"),
    ],
)
def test_faults_in_a_dump_keep_their_lines(run, bad, reason):
    log = message(1, event("c", 1, 1)), "", bad
    with pytest.raises(onerow.InputError, match=f"log.jsonl, line 3: {reason}"):
        run(*log)
    assert run(*log, rejects="rejects.csv") == [(1, "v")]


def test_objects_with_no_separator(run):
    log = event("c", 1, 1, "}{"), event("c", 2, 2), event("d", 2, 3)
    assert run(*log, between="") == [(1, "}{")]
    with pytest.raises(onerow.InputError, match=r"log\.jsonl, record 4: debezium has no operation"):
        run(*log, event("x", 1, 4), between="")


def test_airbyte_lines(run):
    def line(key, lsn, deleted=None):
        data = {"id": key, "name": {"first": "a"}, "_ab_cdc_lsn": lsn, "_ab_cdc_deleted_at": deleted}
        return {"_airbyte_raw_id": str(lsn), "_airbyte_extracted_at": "1622135805000", "_airbyte_data": data}

    log = line(2, 10, "2026-01-01T00:00:00Z"), line(1, 8), line(2, 9)
    assert run(*log, format="airbyte") == [(1, '{"first":"a"}')]
    with pytest.raises(onerow.InputError, match=r"log\.jsonl, line 3: the event's key is NULL"):
        run(log[0], "", line(None, 11), format="airbyte")


def mongo(op, order, after=None, oid=OID, **changes):
    source = {"connector": "mongodb", "ts_ms": 1000, "db": "shop", "collection": "users", "ord": order}
    payload = {"op": op, "after": after and json.dumps({"_id": {"$oid": oid}} | after), "source": source}
    payload["updateDescription"] = changes or None
    return message(json.dumps({"$oid": oid}), {"schema": {"type": "struct"}, "payload": payload})


@pytest.mark.slow
def test_mongodb_documents_updates_and_deletes_in_any_order(run):
    log = [
        mongo("c", 1, {"n": {"$numberLong": "9007199254740993"}, "at": {"$date": 0}, "a": "x", "b": "x"}),
        mongo("u", 2, {"n": {"$numberLong": "9007199254740993"}, "at": {"$date": 0}, "b": "x"}),
        mongo("u", 3, updatedFields='{"at": {"$date": "2026-01-01T00:00:00.5Z"}}', removedFields=["b"]),
    ]
    expected = [(OID, 9007199254740993, "2026-01-01T00:00:00.500Z", None, None)]
    assert run(*log, mongo("c", 4, {"n": 1}, "ff"), mongo("d", 5, oid="ff"), key="_id", table="users") == expected
    for number, order in enumerate([log[1:] + log[:1], log[::-1]]):
        *_, stored = [run(one, key="_id", table_name=f"t{number}") for one in order]
        assert [set(row) for row in stored] == [set(expected[0])]


@pytest.mark.slow
@pytest.mark.parametrize("history", [False, True])
def test_a_late_document_does_not_bring_back_a_dropped_field(run, duck, history):
    for one in mongo("u", 2, {"a": 2}), mongo("u", 3, updatedFields='{"a": 3}'), mongo("c", 1, {"a": 1, "b": "x"}):
        run(one, key="_id", history=history)
    assert onerow.read(duck.at("t")).data.to_pylist() == [{"_id": OID, "a": 3, "b": None}]


def test_mongodb_events_that_lack_what_is_needed(run):
    with pytest.raises(onerow.InputError, match="line 1: the update changes part of a field"):
        run(mongo("u", 1, updatedFields='{"address.city": "Bath"}'), key="_id")
    with pytest.raises(onerow.InputError, match="line 1: only the message's key has"):
        run(mongo("d", 1)["payload"], key="_id")


def test_a_pattern_takes_partitions_as_one_table(run):
    first = event("c", 1, 1, "old", "orders_2025"), event("c", 5, 2, table="users")
    moved = event("c", 1, 4, "new", "orders_2026"), event("d", 1, 3, table="orders_2025")
    assert run(*first, table="orders_*") == [(1, "old")]
    assert run(*moved) == run(first[1]) == [(1, "new")]
    with pytest.raises(onerow.InputError, match="line 1: it truncates one partition"):
        run(event("t", 1, 9, table="orders_2025"))
    with pytest.raises(onerow.InputError, match="several tables"):
        run(first[0], event("c", 2, 9, table="orders_1", schema="archive"))
