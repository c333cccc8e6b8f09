# @package _global_
# LLVM libc's character benchmarks, with its rule of convergence. 24 points.
defaults:
  - override /stop: converge

task: latency
fn: [isalnum, isalpha]
input: [c, A, "0", "#"]
mode: [thread, warp, block]
