# @package _global_
# rocPRIM's tuning grid, with its timing rule. 175 points.
defaults:
  - override /stop: rocprim

task: transform
dtype: [long, int, short, int8, double, float, half]
threads: [64, 128, 256, 512, 1024]
items_per_thread: [1, 2, 4, 8, 16]
