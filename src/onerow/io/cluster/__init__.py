"""Files and frames that a cluster reads and writes itself."""
