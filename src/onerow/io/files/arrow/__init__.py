"""Arrow IPC, Feather, ORC and Avro. Their rows go by way of Parquet, and so follow its rules for types."""
