"""The source of jobs that `sweep tune` runs."""
