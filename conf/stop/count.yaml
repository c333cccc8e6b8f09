name: count
warmups: 2
samples: 10
batch: 0  # runs in a sample; 0 chooses the number automatically
