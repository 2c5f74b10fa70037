"""pandas, Polars and Arrow data frames."""
