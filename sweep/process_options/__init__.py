"""Track and restore process options: the flags and environment variables that a point can leave changed."""
