name: time
warmups: 2
min_samples: 10
min_time: 1.0  # seconds of sampling
batch: 0       # runs in a sample; 0 chooses the number automatically
