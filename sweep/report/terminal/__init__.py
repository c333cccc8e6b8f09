"""Tables and progress for a terminal or a log."""
