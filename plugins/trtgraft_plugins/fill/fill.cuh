// What all fills share. Macros: ELEMENT, the type; THREADS in a block; PACKS for each thread.
#pragma once

#include "elements.cuh"

using Element = ELEMENT;
using Elements = Pack<Element>;
constexpr int TILE = THREADS * PACKS * Elements::size;

// Write the block's tile. `make(index, pack)` sets a pack of any size that starts at `index`.
template <class Make>
__device__ void fill(Element* y, int64 count, Make make) {
    const int64 first = int64(blockIdx.x) * TILE;
    if (count - first >= TILE && holds_packs(y)) {
#pragma unroll
        for (int k = 0; k < PACKS; ++k) {
            const int64 index = first + (k * THREADS + threadIdx.x) * Elements::size;
            Elements pack;
            make(index, pack);
            *reinterpret_cast<Elements*>(y + index) = pack;
        }
        return;
    }
    const int64 end = min(count, first + TILE);
    for (int64 index = first + threadIdx.x; index < end; index += THREADS) {
        Pack<Element, 1> single;
        make(index, single);
        y[index] = single.at[0];
    }
}
