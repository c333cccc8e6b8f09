"""Time work on the GPU with CUDA events, CUDA graphs and CUPTI."""
