"""This package chooses which setting to try next, by Bayesian optimisation over indices and costs."""
