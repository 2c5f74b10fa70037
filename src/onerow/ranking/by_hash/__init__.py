"""The hash-partitioned fast path for large inputs on the embedded engine."""
