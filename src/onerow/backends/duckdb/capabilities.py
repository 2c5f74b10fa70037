"""What DuckDB can do."""

from onerow.backends.capabilities import Capabilities

# https://duckdb.org/docs/stable/sql/indexes#index-limitations
CAPABILITIES = Capabilities(views=True, constraints_lag=True)
