"""DuckDB: the embedded engine, and database files."""
