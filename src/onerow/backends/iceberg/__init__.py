"""Iceberg tables through PyIceberg, without Spark."""
