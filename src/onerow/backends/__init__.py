"""The engines, one folder each, and the tables and state that they hold."""
