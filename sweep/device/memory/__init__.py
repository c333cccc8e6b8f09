"""View, compare, guard and cache the arrays that a task uses."""
