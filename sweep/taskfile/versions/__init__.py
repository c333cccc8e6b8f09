"""Take a task, and what it uses from its project, from a commit or from another checkout."""
