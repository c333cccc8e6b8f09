# @package _global_
# Every suite, to characterise a GPU.
grids:
  - task: reduction
    dtype: [double, float, uint]
    n: geom(1Ki, 256Mi, 2)
    teams: 0
    threads: 0
    timer: [hot, cold]
  - task: reduction
    op: [sum, max, min, mult, dot, indirect, combined, combined_separate, kernel_part]
    dtype: [double, uint, ulong]
    teams: [0, 208, 10400]
  - {task: reduction, impl: [plain, cupy], dtype: [double, uint, ulong], teams: 10400}
  - {task: reduction, op: pi, n: 5000000000, teams: 10400}
  - {task: transform, dtype: [long, int, short, int8, double, float, half], impl: [tuned, cupy]}
  - {task: transform, threads: [64, 128, 256, 512, 1024], items_per_thread: [1, 2, 4, 8, 16]}
  - {task: writer, total: 32MiB, chunk: [256, 4096, 65536], buffer: [0, 8MiB], impl: [plain, tuned]}
  - {task: latency, fn: [isalnum, isalpha, sin, exp, sqrt], mode: [thread, warp, block]}
  - {task: roundtrip, program: [add_two, add_many], impl: [separate, tuned]}
  - {task: matmul, dtype: [bfloat16, half, float], impl: [cublas, cuda]}
  - {task: matmul, dtype: [bfloat16, half], impl: triton}
