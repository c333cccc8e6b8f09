// impl=separate: a device buffer for each argument and each result.
extern "C" __global__ void add_two(const float* x, float* sum) { *sum = *x + *x; }

extern "C" __global__ void add_many(const float* a, const float* b, const float* c, const float* d,
                                    const float* e, const float* f, const float* g, const float* h,
                                    const float* i, const float* j, float* ab, float* cd, float* ef,
                                    float* gh, float* ij) {
  *ab = *a + *b, *cd = *c + *d, *ef = *e + *f, *gh = *g + *h, *ij = *i + *j;
}

// impl=tuned: both arrays are mapped host memory. With a thread per sum, the bus sees one read and one write.
extern "C" __global__ void add_two_mapped(const float* arguments, float* sums) {
  sums[0] = arguments[0] + arguments[0];
}

extern "C" __global__ void add_many_mapped(const float2* pairs, float* sums) {
  const float2 pair = pairs[threadIdx.x];
  sums[threadIdx.x] = pair.x + pair.y;
}
