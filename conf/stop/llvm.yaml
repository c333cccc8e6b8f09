# The rule of LLVM's reduction test: two warmups, then single runs for at least ten samples and a second.
name: time
warmups: 2
min_samples: 10
min_time: 1.0
batch: 1
