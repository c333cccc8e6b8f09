"""Prints tables and progress to a terminal or a log."""
