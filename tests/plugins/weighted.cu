#include "elements.cuh"

extern "C" __global__ void add_weighted(const ELEMENT* x, float* y, int64 count, int weight) {
    const int64 i = int64(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < count) y[i] = (weight > 1 ? y[i] : 0.0f) + weight * float(x[i]);
}
