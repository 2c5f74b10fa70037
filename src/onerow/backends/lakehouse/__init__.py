"""What Delta and Iceberg share: DuckDB reads a table's files and works out the changes, and a library commits them."""
