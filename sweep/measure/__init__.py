"""Timers, stop rules, sampling, checks and statistics. The entry point is `benchmark.Benchmark`."""
