"""Track the files, modules and environment variables that a task uses."""
