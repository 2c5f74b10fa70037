"""Follows the SQL of a view, a --query or a dbt model, and measures where its rows multiply."""
