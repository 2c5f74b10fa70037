"""Where rows are written."""
