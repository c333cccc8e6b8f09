"""What a task's author touches: `task`, `Case`, `Skip`, axes and dtypes."""
