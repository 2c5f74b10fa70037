"""Type inference and lossless conversion."""
