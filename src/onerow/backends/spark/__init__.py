"""Spark and Databricks, through a classic session or Spark Connect."""
