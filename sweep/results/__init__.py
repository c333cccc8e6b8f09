"""Define the results' schema, and store, merge and export results."""
