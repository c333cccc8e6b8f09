"""Follows each point over commits, and finds the steps in its time."""
