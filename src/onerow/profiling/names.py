"""What a column's name hints at. A hint tips the balance, but no key rests on a name alone."""

import re
from enum import Enum


class Hint(Enum):
    TOOL_STAMP = "a loading tool's stamp"
    TOOL_FIELD = "a loading tool's own column"
    LOAD = "a load"
    SNAPSHOT = "a snapshot"
    UPDATE = "an update"
    BATCH = "a batch"
    HASH = "a hash"
    ID = "an id"
    SEQUENCE = "a line number"
    START = "a start"
    END = "an end"
    UNSUMMABLE = "a rate or a coordinate"
    QUANTITY = "a quantity"
    AMOUNT = "an amount"
    METRIC = "a metric"
    STATE = "a status"
    PERIOD = "a period"
    EVENT_TIME = "an event's time"
    CATEGORY = "a category"
    DESCRIPTION = "a description"


ADDITIVE = (Hint.QUANTITY, Hint.AMOUNT, Hint.METRIC)

# The tools are Fivetran, Airbyte, Stitch, dlt, Kleene and Openbridge; pandas stores its row labels too.
_WHOLE_NAMES = {
    Hint.START: "_fivetran_start|(.*[_ ])?(valid|effective)[_ ]?(from|since)(_.*)?",
    Hint.END: "_fivetran_end|(.*[_ ])?(valid|effective)[_ ]?(to|until|thru)(_.*)?",
    Hint.TOOL_STAMP: "_fivetran_synced|_airbyte_(extracted|emitted|loaded|normalized)_at|_airbyte_generation_id|"
    "_sdc_(batched|extracted|received)_at|_sdc_sequence|_dlt_load_id|_kleene_extract_date|ob_(modified_date|processed_at)",
    Hint.TOOL_FIELD: "(_fivetran|_airbyte|_sdc(?!_source_key|_level)|_dlt(?!_parent|_list)|_kleene)_.*|"
    "_(file|line|modified)|ob_(transaction_id|file_name)|__index_level_[0-9]+__",
    Hint.UPDATE: "last[_ ]?(login|seen|active|activity|sign_?in|visit|contact).*|systemmodstamp",
    Hint.EVENT_TIME: "(log(ged)?|sign(ed)?)[_ ]?[io]n[_ ]?(at|time|ts|timestamp)",
    Hint.SNAPSHOT: "as[_ ]?of([_ ]?date)?",
}
# The first to match wins.
_WORDS = {
    Hint.LOAD: "sync(ed)?|load(ed)?|extract(ed|ion)?|export(ed)?|ingest(ed|ion)?|import(ed)?|etl|elt|fetched|pulled|"
    "scraped|crawled|retrieved|downloaded",
    Hint.SNAPSHOT: "snapshot",
    Hint.UPDATE: "updated?|modified|changed|edited|revision|rev",
    Hint.BATCH: "batch|run|job",
    Hint.HASH: "hash|checksum|md5|sha[0-9]*|digest|fingerprint|hashdiff",
    Hint.SEQUENCE: "line|index|idx|seq|sequence|position|pos|ordinal|step|version",
    Hint.ID: "id|uuid|guid|key|pk|code|cd|sku|no|nr|num|number|ref|symbol|ticker|cik|duns|npi|ssn|isbn|ean|upc|gtin|"
    r"zip|zipcode|postcode|fips|iso[23]?|c[oó]digo|codice|"
    r"\w*nummer|\w{3,}(?<![aeiou])id|\w*(name|type|file|phone|node|store|movie)id",
    Hint.UNSUMMABLE: "rate|ratio|pct|percent(age)?|share|avg|average|mean|median|min|max|per|lat|latitude|lon|lng|"
    "longitude|age|ctr|cpc|cpm|rank|rating|score|temp|temperature|humidity|height|elevation",
    Hint.QUANTITY: "qty|quantity|units|menge|anzahl|cantidad|quantit[eéà]|quantidade|aantal|数量",
    Hint.AMOUNT: "amount|amt|price|(sub)?totale?|betrag|preis|importe|precio|montant|prix|valor|金額|金额",
    Hint.METRIC: "spend|spent|costs?|kosten|revenue|umsatz|sales|clicks|impressions|views|counts?|balance|salary|"
    "cents|fees?|tax|profit|paid|sessions|visits|installs|downloads|conversions|volume|cases|deaths",
    Hint.START: "start(ed|ing)?|begin|from|valid|effective",
    Hint.END: "end(ed|ing)?|stop|to|until|expir(es|y|ation)",
    Hint.STATE: "status|state|stage|tier|plan|action|active",
    Hint.PERIOD: "date|day|week|month|quarter|year|period|season|hour|datum|jahr|monat|fecha|a[ñn]o|anio|mes|"
    "data|jour|ann[eé]e|anno|日付|日期",
    Hint.EVENT_TIME: "time|timestamp|created|due|pay|sold|visit|ordered|posted|booked|occurred|sent",
    Hint.CATEGORY: "type|category|class|group|country|region|source|device|channel|currency|gender|sex|locale",
    Hint.DESCRIPTION: "name|label|title|desc|description|text|value|comment|notes?|url|address",
}
_QUALIFIERS = "at|on|date|year|month|type|category|status|cent(er|re)|rep|person|name"  # tax_year is no tax
_LAST_WORD_ONLY = (Hint.ID, Hint.SEQUENCE)  # price_id is an id, and sku_price is not


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def hint_of(name: str) -> Hint | None:
    for hint, pattern in _WHOLE_NAMES.items():
        if re.fullmatch(pattern, name.strip().lower()):
            return hint
    words = words_of(name)
    if words[:1] in (["num"], ["number"], ["n"]) and words[1:]:
        return Hint.METRIC
    for hint, pattern in _WORDS.items():
        if hint in ADDITIVE and re.fullmatch(_QUALIFIERS, words[-1] if words else ""):
            continue
        if any(re.fullmatch(pattern, word) for word in (words[-1:] if hint in _LAST_WORD_ONLY else words)):
            return hint
    return Hint.ID if words[:1] and re.fullmatch(_WORDS[Hint.ID], words[0]) else None


def names_validity(name: str) -> bool:
    """Whether a column's name says that it bounds a version, and not just any period."""
    return bool(re.search("(?i)valid|effective|_fivetran_start", name))


def names_a_history(table: str) -> bool:
    """Whether a table's name says that it keeps old versions on purpose."""
    return any(re.fullmatch("hist(ory|ories)?|audit|(change)?logs?|scd2?|versions", word) for word in words_of(table))
