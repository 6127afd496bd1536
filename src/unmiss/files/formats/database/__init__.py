"""SQLite and PostgreSQL tables, through ADBC."""
