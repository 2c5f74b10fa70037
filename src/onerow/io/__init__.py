"""Sources and destinations: files, data frames and tables."""
