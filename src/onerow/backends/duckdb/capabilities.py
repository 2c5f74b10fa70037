"""What DuckDB has and can do."""

from onerow.backends.capabilities import Capabilities

CAPABILITIES = Capabilities(
    views=True,
    unique_indexes=True,
    constraints_lag=True,  # https://duckdb.org/docs/stable/sql/indexes#index-limitations
    locks=False,  # one process has the file, and its transactions conflict
    foreign_keys=True,
    row_policies=False,
    triggers=True,
    inheritance=False,
    table_grants=False,
    owner_rights_views=False,
    table_identity=True,
)
