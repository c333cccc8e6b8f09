# @package _global_
# XLA's two scalar programs, sent both ways. 4 points.
task: roundtrip
program: [add_two, add_many]
impl: [separate, tuned]
