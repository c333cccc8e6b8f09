// impl=separate: a device buffer for each argument and each result.
extern "C" __global__ void add_two(const float* x, float* sum) { *sum = *x + *x; }

extern "C" __global__ void add_many(const float* a, const float* b, const float* c, const float* d,
                                    const float* e, const float* f, const float* g, const float* h,
                                    const float* i, const float* j, float* ab, float* cd, float* ef,
                                    float* gh, float* ij) {
  *ab = *a + *b, *cd = *c + *d, *ef = *e + *f, *gh = *g + *h, *ij = *i + *j;
}

// impl=tuned: the arguments travel inside the launch, and the results go straight to mapped host memory.
struct Call {
  float* sums;
  float arguments[10];
};

extern "C" __global__ void add_two_packed(const Call call) {
  call.sums[0] = call.arguments[0] + call.arguments[0];
}

extern "C" __global__ void add_many_packed(const Call call) {
  float sum = 0;
#pragma unroll
  for (int pair = 0; pair < 5; ++pair)
    if (threadIdx.x == pair) sum = call.arguments[2 * pair] + call.arguments[2 * pair + 1];
  call.sums[threadIdx.x] = sum;  // one write over the bus for all five
}
