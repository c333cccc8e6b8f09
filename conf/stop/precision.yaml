name: precision
tolerance: 0.005   # stop when the median's 95% interval is within this fraction of it
min_samples: 10
min_time: 0.04     # seconds of sampling
max_time: 2.0      # seconds in all, with warmup, resets and flushes
warmup_time: 0.2   # the minimum warmup when the device was idle, or busy with another task
