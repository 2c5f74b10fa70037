"""What `load`, `snapshot` and `cdc` share: staging, schema evolution, upserts, SCD2 and the undo log."""
