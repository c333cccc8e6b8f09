"""Find, import and bundle a task's files, and track what the task uses."""
