# @package _global_
# Arrow's buffered and unbuffered writes, by the wall clock. 6 points.
task: writer
chunk: [256, 4096, 65536]
buffer: [0, 8MiB]
