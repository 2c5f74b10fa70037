"""onerow.toml: finding it, its variables and its named connections."""
