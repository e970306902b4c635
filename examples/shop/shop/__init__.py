"""A small shop on PostgreSQL and Redis."""
