"""Works out which rows are kept, by applying the rules to a source."""
