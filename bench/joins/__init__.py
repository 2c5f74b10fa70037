"""How well `scan` names the join that inflates a total, on schemas and queries that we generate."""
