"""Google's analyser and reference evaluator, ZetaSQL, limited to BigQuery's features, over Python values."""

import ctypes
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Context, Decimal
from functools import cache

import wasmtime
from google.protobuf.empty_pb2 import Empty
from zetasql.core import wasm_client
from zetasql.core.exceptions import ServerError as ServerError
from zetasql.wasi import get_wasm_path
from zetasql.wasi._pb2.zetasql.local_service import local_service_pb2 as service
from zetasql.wasi._pb2.zetasql.proto import options_pb2 as settings
from zetasql.wasi._pb2.zetasql.public import options_pb2 as options
from zetasql.wasi._pb2.zetasql.public import type_pb2 as kinds

FEATURES = """ANALYTIC_FUNCTIONS DML_UPDATE_WITH_JOIN CREATE_TABLE_PARTITION_BY
    CREATE_TABLE_CLUSTER_BY NUMERIC_TYPE BIGNUMERIC_TYPE JSON_TYPE JSON_VALUE_EXTRACTION_FUNCTIONS INTERVAL_TYPE
    JSON_ARRAY_FUNCTIONS NAMED_ARGUMENTS PARAMETERIZED_TYPES ALTER_COLUMN_SET_DATA_TYPE WITH_ON_SUBQUERY
    SELECT_STAR_EXCEPT_REPLACE ORDER_BY_IN_AGGREGATE CIVIL_TIME SAFE_FUNCTION_CALL NULLS_FIRST_LAST_IN_ORDER_BY
    DATE_TIME_CONSTRUCTORS DATE_ARITHMETICS ADDITIONAL_STRING_FUNCTIONS EXTENDED_DATE_TIME_SIGNATURES
    ANNOTATION_FRAMEWORK COLLATION_SUPPORT IS_DISTINCT QUALIFY GROUPING_BUILTIN GROUPING_SETS GROUP_BY_ROLLUP
    NULL_HANDLING_MODIFIER_IN_ANALYTIC NULL_HANDLING_MODIFIER_IN_AGGREGATE
    DECIMAL_ALIAS TABLESAMPLE OMIT_INSERT_COLUMN_LIST""".split()  # noqa: SIM905
_KINDS = {"INTEGER": "INT64", "FLOAT": "DOUBLE", "BOOLEAN": "BOOL", "RECORD": "STRUCT"}
_NAMES = {kind: name for name, kind in _KINDS.items()}
_SCALES = {"NUMERIC": 9, "BIGNUMERIC": 38}
_ROW = {"name": "_zeta_row", "type": "INTEGER"}  # by which the evaluator says which rows it changed
_EXACT = Context(prec=100)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass
class Table:
    fields: list  # as in BigQuery's REST API
    rows: list = field(default_factory=list)  # tuples; a struct is a tuple too, and JSON is text
    about: dict = field(default_factory=dict)  # more of the table's resource in that API, or its query's statistics
    streamed: tuple = ()  # those of the rows that are still in the streaming buffer


class _Client(wasm_client.WasmClient):
    """Copies whole buffers, where the package copies byte by byte."""

    def write_bytes(self, pointer, data):
        ctypes.memmove(ctypes.addressof(self.memory.data_ptr().contents) + pointer, data, len(data))

    def read_bytes(self, pointer, size):
        return ctypes.string_at(ctypes.addressof(self.memory.data_ptr().contents) + pointer, size)


def _cached_config():
    config = wasmtime.Config()
    config.cache = True
    return config


@cache
def _client():
    wasm_client.Config = _cached_config
    return _Client(get_wasm_path())


def _language():
    return settings.LanguageOptionsProto(
        product_mode=options.PRODUCT_EXTERNAL,
        enabled_language_features=[options.LanguageFeature.Value(f"FEATURE_{name}") for name in FEATURES],
        reserved_keywords=["QUALIFY"],  # as in BigQuery, where it therefore needs no WHERE
    )


def _call(method, request, tables, response, *, rows=False):
    request.options.language_options.CopyFrom(_language())
    request.options.default_timezone = "UTC"
    request.simple_catalog.builtin_function_options.language_options.CopyFrom(_language())
    for path, table in tables.items():
        catalog = request.simple_catalog
        for part in path[:-1]:
            catalog = next((c for c in catalog.catalog if c.name == part), None) or catalog.catalog.add(name=part)
        entry = catalog.table.add(name=path[-1])
        for column in table.fields:
            added = entry.column.add(name=column["name"], is_writable_column=True)
            _set_type(added.type, column)
            if column is _ROW:
                entry.primary_key_column_index.append(len(entry.column) - 1)
            if column.get("collation"):
                added.annotation_map.annotations.add(id=1).value.string_value = column["collation"]
        if rows:
            data = request.table_content[path[-1]].table_data
            data.SetInParent()
            for row in table.rows:
                cells = data.row.add().cell
                for value, column in zip(row, table.fields, strict=True):
                    _set_value(cells.add(), value, column)
    return _client().call_grpc_func(f"ZetaSqlLocalService_{method}", request, response)


def analyse(statement, tables):
    """Raises ServerError if the statement is not valid. The tree that comes back is too deep to read."""
    _call("Analyze", service.AnalyzeRequest(sql_statement=statement), tables, Empty)


def column_definitions(create):
    resolved = _call("Analyze", service.AnalyzeRequest(sql_statement=create), {}, service.AnalyzeResponse)
    node = resolved.resolved_statement.resolved_create_statement_node.resolved_create_table_stmt_base_node
    return node.resolved_create_table_stmt_node.parent.column_definition_list


def columns_of(statement, tables):
    response = _call("PrepareQuery", service.PrepareQueryRequest(sql=statement), tables, service.PrepareQueryResponse)
    return _columns(response.prepared)


def _columns(prepared):
    _forget("Query", prepared_query_id=prepared.prepared_query_id)
    return [field_of(column.name, column.type) for column in prepared.columns]


def _evaluate(method, statement, tables):
    """The evaluator takes rows only for tables outside any dataset, so each goes by its last name."""
    for path in tables:
        statement = statement.replace(".".join(f"`{part}`" for part in path), f"`{path[-1]}`")
    request = getattr(service, f"{method}Request")(sql=statement)
    flat = {path[-1:]: table for path, table in tables.items()}
    return _call(method, request, flat, getattr(service, f"{method}Response"), rows=True)


def modified(statement, tables, target):
    """The target's rows after an INSERT, an UPDATE or a DELETE, and how many it changed."""
    table = tables[target]
    if statement.startswith("INSERT"):
        response = _evaluate("EvaluateModify", statement, tables)
    else:
        numbered = Table([*table.fields, _ROW], [(*row, number) for number, row in enumerate(table.rows)])
        response = _evaluate("EvaluateModify", statement, tables | {target: numbered})
    _forget("Modify", prepared_modify_id=response.prepared.prepared_modify_id)
    rows = dict(enumerate(table.rows))
    for change in response.content:
        number = change.old_primary_key[0].int64_value if change.old_primary_key else len(rows)
        rows[number] = None if change.operation == change.DELETE else tuple(map(_value, change.cell, table.fields))
    return [row for row in rows.values() if row is not None], len(response.content)


def query(statement, tables):
    response = _evaluate("EvaluateQuery", statement, tables)
    fields = _columns(response.prepared)
    return Table(fields, [tuple(map(_value, row.cell, fields)) for row in response.content.table_data.row])


def _forget(kind, **identifier):
    if any(identifier.values()):
        request = getattr(service, f"Unprepare{kind}Request")(**identifier)
        _client().call_grpc_func(f"ZetaSqlLocalService_Unprepare{kind}", request)


def field_of(name, kind):
    if kind.type_kind == kinds.TYPE_ARRAY:
        return field_of(name, kind.array_type.element_type) | {"mode": "REPEATED"}
    own = kinds.TypeKind.Name(kind.type_kind).removeprefix("TYPE_")
    inner = [field_of(part.field_name, part.field_type) for part in kind.struct_type.field]
    return {"name": name, "type": _NAMES.get(own, own), "mode": "NULLABLE"} | ({"fields": inner} if inner else {})


def _set_type(kind, column):
    if column.get("mode") == "REPEATED":
        kind.type_kind = kinds.TYPE_ARRAY
        kind = kind.array_type.element_type
    kind.type_kind = kinds.TypeKind.Value("TYPE_" + _KINDS.get(column["type"], column["type"]))
    for part in column.get("fields", ()):
        _set_type(kind.struct_type.field.add(field_name=part["name"]).field_type, part)


def _set_value(cell, value, column):
    kind = column["type"]
    if column.get("mode") == "REPEATED":  # a stored array is never NULL
        cell.array_value.SetInParent()
        for item in value or ():
            _set_value(cell.array_value.element.add(), item, column | {"mode": "NULLABLE"})
    elif value is None:
        return
    elif kind == "RECORD":
        for item, part in zip(value, column["fields"], strict=True):
            _set_value(cell.struct_value.field.add(), item, part)
    elif kind in _SCALES:
        whole = int(Decimal(value).scaleb(_SCALES[kind], _EXACT))
        setattr(cell, f"{kind.lower()}_value", whole.to_bytes(whole.bit_length() // 8 + 1, "little", signed=True))
    elif kind == "DATE":
        cell.date_value = (value - EPOCH.date()).days
    elif kind == "TIMESTAMP":
        cell.timestamp_value.FromDatetime(value)
    elif kind == "DATETIME":
        day = value.year << 9 | value.month << 5 | value.day
        cell.datetime_value.bit_field_datetime_seconds = day << 17 | _packed(value)
        cell.datetime_value.nanos = value.microsecond * 1000
    elif kind == "TIME":
        cell.time_value = _packed(value) << 30 | value.microsecond * 1000
    else:
        setattr(cell, f"{_KINDS.get(kind, kind).lower()}_value", value)


def _packed(clock):
    return clock.hour << 12 | clock.minute << 6 | clock.second


def _clock(bits, nanos):
    return time(bits >> 12 & 31, bits >> 6 & 63, bits & 63, nanos // 1000)


def _value(cell, column):
    if (which := cell.WhichOneof("value")) is None:
        return None
    value, kind = getattr(cell, which), column["type"]
    if which == "array_value":
        return [_value(item, column) for item in value.element]
    if kind == "RECORD":
        return tuple(map(_value, value.field, column["fields"]))
    if kind in _SCALES:
        return Decimal(int.from_bytes(value, "little", signed=True)).scaleb(-_SCALES[kind], _EXACT)
    if kind == "DATE":
        return EPOCH.date() + timedelta(value)
    if kind == "TIMESTAMP":
        return value.ToDatetime(UTC)
    if kind == "DATETIME":
        bits = value.bit_field_datetime_seconds
        return datetime.combine(date(bits >> 26, bits >> 22 & 15, bits >> 17 & 31), _clock(bits, value.nanos))
    return _clock(value >> 30, value & (2**30 - 1)) if kind == "TIME" else value
