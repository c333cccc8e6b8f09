"""Find and import a task, and bundle its files for the workers."""
