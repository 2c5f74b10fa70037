"""What speaks for and against an explanation, as named numbers. weights.json says how much each counts."""
