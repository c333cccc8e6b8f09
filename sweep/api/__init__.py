"""This package holds what a task's author uses: `task`, `Case`, `Skip`, axes and dtypes."""
