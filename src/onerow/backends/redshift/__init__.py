"""Amazon Redshift, through redshift_connector."""
