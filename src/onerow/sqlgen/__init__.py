"""SQL as SQLGlot trees: the builder, the base dialect and the typed changes to a table."""
