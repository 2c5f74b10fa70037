"""Delta Lake tables without Spark, through delta-rs."""
