"""Builds the HTML report, a single file that opens offline."""
