// The functions to time: character tests for the C locale, with no table or branch, and CUDA's math functions.
__device__ int latency_isalpha(int c) { return unsigned((c | 32) - 'a') < 26; }
__device__ int latency_isalnum(int c) { return latency_isalpha(c) | (unsigned(c - '0') < 10); }
__device__ double latency_sin(double x) { return sin(x); }
__device__ double latency_exp(double x) { return exp(x); }
__device__ double latency_sqrt(double x) { return sqrt(x); }
