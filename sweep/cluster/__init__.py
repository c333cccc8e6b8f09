"""Ray: connecting, actors, deadlines and replacement."""
