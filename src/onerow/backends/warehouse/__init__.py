"""What the Snowflake and Redshift backends share."""
