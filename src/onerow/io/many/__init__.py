"""Many tables as one source: a database, a schema, a pattern, a folder of Delta tables or a dbt project."""
