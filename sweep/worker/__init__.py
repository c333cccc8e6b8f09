"""Run jobs inside an actor, and return a row for each point."""
