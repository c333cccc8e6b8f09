"""The Ray executor: actors, deadlines and replacement."""
