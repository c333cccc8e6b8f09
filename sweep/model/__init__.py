"""The plain data that every part shares: points, jobs, statuses, columns and warnings."""
