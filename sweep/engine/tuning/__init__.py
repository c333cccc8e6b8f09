"""`sweep tune`: the source of jobs that searches each problem, and the lookup of its winners."""
