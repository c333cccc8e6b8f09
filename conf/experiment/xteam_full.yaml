# @package _global_
# LLVM's full cross-team reduction grid, with its timing rule. 674 points.
defaults:
  - override /stop: llvm

task: reduction
timer: wall
verify: each
teams: [208, 10400]
grids:
  - op: [dot, max, sum, mult, indirect, combined, combined_separate, kernel_part]
    dtype: [double, uint, ulong]
    n: [1, 100, 1024, 2048, 4096, 8192, 10000, 81920, 1000000, 4194304, 23445657, 41943040,
        100000000, 177777777]
  - {op: pi, dtype: double, n: 5000000000}
