// Macros: ELEMENT, the type; THREADS in a block.
#include "elements.cuh"

using Element = ELEMENT;
using Elements = Pack<Element>;
constexpr int TILE = THREADS * Elements::size;

__device__ Element activate(Element element, float alpha) {
    const float x = element;
    return x < 0 ? x * alpha : x;
}

extern "C" __global__ void __launch_bounds__(THREADS)
leaky_relu(const Element* x, Element* y, int64 count, float alpha) {
    const int64 first = int64(blockIdx.x) * TILE;
    x += first, y += first, count -= first;

    if (count < TILE || !holds_packs(x) || !holds_packs(y)) {
        // All loads come before any store, so that they are in flight together.
        Element elements[Elements::size];
#pragma unroll
        for (int k = 0, i = threadIdx.x; k < Elements::size; ++k, i += THREADS)
            if (i < count) elements[k] = x[i];
#pragma unroll
        for (int k = 0, i = threadIdx.x; k < Elements::size; ++k, i += THREADS)
            if (i < count) y[i] = activate(elements[k], alpha);
        return;
    }

    Elements pack = reinterpret_cast<const Elements*>(x)[threadIdx.x];
#pragma unroll
    for (Element& element : pack.at) element = activate(element, alpha);
    reinterpret_cast<Elements*>(y)[threadIdx.x] = pack;
}
