// A tile, and its way between global and shared memory. tiling.py chooses the sizes.
#pragma once

#include "operations.cuh"

struct Tiling {
    int64 rows, columns;    // of the matrix
    int64 length;           // each column's scan starts afresh every `length` rows
    int height, width;      // of a tile; the width is `columns` or a power of two
    int groups;             // threads that share one column of a tile
    int tiles, strips;      // tiles down and across the matrix
    int radix_bits, levels; // of the tree of totals; no levels if no scan leaves its tile
};

// Where the GPU can, bypass the registers: a whole tile is then in flight at once.
template <class Unit>
__device__ void start_copy(Unit* to_shared, const Unit* from_global) {
#if __CUDA_ARCH__ >= 800
    const unsigned to = __cvta_generic_to_shared(to_shared);
    if constexpr (sizeof(Unit) == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from_global));
    else if constexpr (sizeof(Unit) >= 4)
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(from_global),
                     "n"(sizeof(Unit)));
    else
#endif
        *to_shared = *from_global;
}

__device__ inline void finish_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncthreads();
}

// The part of the matrix that one block owns. In shared memory its rows are `width` apart.
struct Tile {
    int rows, columns, width;
    int64 pitch;

    __device__ void load(Element* shared, const Element* __restrict__ global) const {
        visit(global, [&](auto unit, int here, int64 there) {
            using Unit = decltype(unit);
            start_copy(reinterpret_cast<Unit*>(shared + here),
                       reinterpret_cast<const Unit*>(global + there));
        });
        finish_copies();
    }

    __device__ void store(Element* global, const Element* shared) const {
        __syncthreads();
        visit(global, [&](auto unit, int here, int64 there) {
            using Unit = decltype(unit);
            *reinterpret_cast<Unit*>(global + there) = *reinterpret_cast<const Unit*>(shared + here);
        });
    }

private:
    template <class Move>
    __device__ void visit(const Element* global, Move move) const {
        constexpr int N = Pack<Element>::size;
        const bool whole_packs = (width == pitch ? rows * width : int(pitch)) % N == 0;
        if (whole_packs && holds_packs(global)) visit_units<N>(uint4(), move);
        else visit_units<1>(Element(), move);
    }

    template <int N, class Unit, class Move>
    __device__ void visit_units(Unit unit, Move move) const {
        const int first = threadIdx.x * N, size = rows * width;
        if (width == pitch) {
#pragma unroll 8
            for (int here = first; here < size; here += THREADS * N) move(unit, here, here);
            return;
        }
        // The width divides the block's stride, so a thread stays in its column.
        const int shift = __ffs(width) - 1, column = first & (width - 1);
        if (column >= columns) return;
        const int64 stride = (THREADS * N >> shift) * pitch;
        int64 there = (first >> shift) * pitch + column;
#pragma unroll 8
        for (int here = first; here < size; here += THREADS * N, there += stride)
            move(unit, here, there);
    }
};
