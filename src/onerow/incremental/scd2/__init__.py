"""History tables: slowly changing dimensions of type 2 (SCD2)."""
