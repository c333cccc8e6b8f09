"""Joining a Ray cluster or starting a private one, through a proxy process that makes every Ray call."""
