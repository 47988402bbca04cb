#include "elements.cuh"

extern "C" __global__ void twice(const ELEMENT* x, ELEMENT* y, int64 count, float gain) {
    const int64 i = int64(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < count) y[2 * i] = y[2 * i + 1] = float(x[i]) * gain;
}
