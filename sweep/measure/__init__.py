"""Warmup, timers, stop rules, verification and statistics."""
