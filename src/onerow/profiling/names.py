"""What a column's name hints at. A hint tips the balance, but no cause rests on a name alone."""

import re
from enum import Enum


class Hint(Enum):
    TOOL_STAMP = "a loading tool's batch stamp"
    TOOL_FIELD = "a loading tool's own column"
    LOAD = "load"
    UPDATE = "update"
    BATCH = "batch"
    HASH = "hash"
    ID = "id"
    UNSUMMABLE = "unsummable"
    QUANTITY = "quantity"
    AMOUNT = "amount"
    METRIC = "metric"
    STATE = "state"
    LOGIN = "login time"
    EVENT_TIME = "when a thing happens or holds"


# The tools are Fivetran, Airbyte, Stitch, dlt, Kleene and Openbridge; pandas stores its row labels too.
_WHOLE_NAMES = {
    Hint.TOOL_STAMP: "_fivetran_synced|_airbyte_(extracted|emitted|loaded|normalized)_at|_airbyte_generation_id|"
    "_sdc_(batched|extracted|received)_at|_sdc_sequence|_dlt_load_id|_kleene_extract_date|ob_(modified_date|processed_at)",
    Hint.TOOL_FIELD: "(_fivetran|_airbyte|_sdc(?!_source_key|_level)|_dlt(?!_parent|_list)|_kleene)_.*|"
    "ob_(transaction_id|file_name)|__index_level_[0-9]+__",
    Hint.UPDATE: "last[_ ]?(login|seen|active|activity|sign_?in|visit|contact).*",
    Hint.LOGIN: "(log(ged)?|sign(ed)?)[_ ]?[io]n[_ ]?(at|time|ts|timestamp)",
    Hint.LOAD: "as[_ ]?of([_ ]?date)?",
}
# The first to match wins.
_WORDS = {
    Hint.LOAD: "sync(ed)?|load(ed)?|extract(ed|ion)?|export(ed)?|ingest(ed|ion)?|import(ed)?|snapshot|etl|fetched",
    Hint.UPDATE: "updated?|modified|changed|edited|version|revision|rev",
    Hint.BATCH: "batch|run|job|delivery",
    Hint.HASH: "hash|checksum|md5|sha[0-9]*|digest|fingerprint|hashdiff",
    Hint.ID: "id|uuid|guid|key|pk|code|sku|no|nr|number|ref|symbol|cik|duns|npi|ssn|isbn|ean|upc|gtin",
    Hint.UNSUMMABLE: "rate|ratio|pct|percent|avg|average|lat|latitude|lon|lng|longitude|age|ctr|cpc|cpm|rank|rating|"
    "zip|zipcode|postcode|temp|temperature|humidity",
    Hint.QUANTITY: "qty|quantity|units|menge|anzahl|cantidad|quantit[eéà]|quantidade|aantal|数量",
    Hint.AMOUNT: "amount|price|total|betrag|preis|importe|precio|montant|prix|valor|金額|金额",
    Hint.METRIC: "spend|cost|revenue|sales|clicks|impressions|views|count|balance|salary|cents",
    Hint.STATE: "status|state|stage|tier|plan|action",
    Hint.EVENT_TIME: "week|month|quarter|year|period|due|valid|effective|pay|paid|sold|visit|ordered|posted|booked",
}


def hint_of(name: str) -> Hint | None:
    for hint, pattern in _WHOLE_NAMES.items():
        if re.fullmatch(pattern, name.strip().lower()):
            return hint
    words = re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    for hint, pattern in _WORDS.items():
        # price_id is an id, and sku_price is not.
        if any(re.fullmatch(pattern, word) for word in (words[-1:] if hint is Hint.ID else words)):
            return hint
    return Hint.ID if words[:1] == ["id"] else None
