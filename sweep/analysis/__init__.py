"""Computes best settings, comparisons and noise estimates from tables of results. It prints and draws nothing."""
