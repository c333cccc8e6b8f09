# @package _global_
# LLVM's quick cross-team reduction grid, with its timing rule. 30 points.
defaults:
  - override /stop: llvm

task: reduction
timer: wall
verify: each
n: 177777777
teams: [208, 10400]
grids:
  - {op: [dot, max, sum], dtype: [double, uint, ulong]}
  - {op: [mult, indirect, combined, combined_separate, kernel_part], dtype: double}
  - {op: pi, dtype: double, n: 5000000000}
