"""A versioned encoding of rows that gives the same 128 bits on every engine."""
