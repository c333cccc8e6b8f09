"""Define the plain data that all layers share: points, jobs, statuses, columns and warnings."""
