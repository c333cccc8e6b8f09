"""Proving that a case's run does its work, and no more."""
