#include "fill.cuh"

// The value comes as its bits, so that every type is exact.
extern "C" __global__ void __launch_bounds__(THREADS)
constant(Element* y, int64 count, uint64 bits) {
    Element value;
    memcpy(&value, &bits, sizeof value);
    fill(y, count, [&](int64, auto& pack) {
        for (Element& element : pack.at) element = value;
    });
}
