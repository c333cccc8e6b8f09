"""Parsing, printing and exit status."""
