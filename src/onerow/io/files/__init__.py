"""Reading and writing files, one folder for each format."""
