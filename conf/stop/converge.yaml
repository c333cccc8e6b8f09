name: converge
warmups: 0
tolerance: 0.01  # stop when a sample moves the running mean by less than this fraction
growth: 1.4      # the factor by which the batch grows, starting from one run
min_samples: 4
max_samples: 1000
max_iterations: 10000000
max_time: 1.0
