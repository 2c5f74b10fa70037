"""What a duplicate is and which row is kept, as pure functions from facts to SQL trees."""
