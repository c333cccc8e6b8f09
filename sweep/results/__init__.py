"""The schema, durable parts, merging and export."""
