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
    int ahead;              // each block prefetches for the one this much later, unless 0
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
    int index;         // down the matrix, in the direction of the scan
    int64 top, left;   // in memory
    int rows, columns; // fewer than the height and the width at the matrix's edges
    int width;
    int64 pitch;

    __device__ Tile(const Tiling& tiling, unsigned block, bool reverse)
        : index(block / tiling.strips),
          top(int64(reverse ? tiling.tiles - 1 - index : index) * tiling.height),
          left(int64(block % tiling.strips) * tiling.width),
          rows(min(tiling.rows - top, int64(tiling.height))),
          columns(min(tiling.columns - left, int64(tiling.width))),
          width(tiling.width),
          pitch(tiling.columns) {}

    __device__ int64 corner() const { return top * pitch + left; }

    // Start bringing a tile of whole rows into the L2 cache. Strips gain nothing from this.
    __device__ void prefetch(const Element* matrix) const {
        constexpr int LINE = 128 / sizeof(Element);
        for (int i = threadIdx.x * LINE; i < rows * width; i += THREADS * LINE)
            asm volatile("prefetch.global.L2 [%0];" ::"l"(matrix + corner() + i));
    }

    // `finish_copies` completes this.
    __device__ void start_load(Element* shared, const Element* __restrict__ matrix) const {
        const Element* global = matrix + corner();
        visit(global, [&](auto unit, int here, int64 there) {
            using Unit = decltype(unit);
            start_copy(reinterpret_cast<Unit*>(shared + here),
                       reinterpret_cast<const Unit*>(global + there));
        });
    }

    __device__ void store(Element* matrix, const Element* shared) const {
        Element* global = matrix + corner();
        __syncthreads();
        visit(global, [&](auto unit, int here, int64 there) {
            using Unit = decltype(unit);
            *reinterpret_cast<Unit*>(global + there) =
                *reinterpret_cast<const Unit*>(shared + here);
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
        constexpr int IN_FLIGHT = sizeof(Unit) < 4 ? 32 : 8; // small units pass through registers
        const int first = threadIdx.x * N, size = rows * width;
        if (width == pitch) {
#pragma unroll IN_FLIGHT
            for (int here = first; here < size; here += THREADS * N) move(unit, here, here);
            return;
        }
        // The width divides the block's stride, so a thread stays in its column.
        const int shift = __ffs(width) - 1, column = first & (width - 1);
        if (column >= columns) return;
        const int64 stride = (THREADS * N >> shift) * pitch;
        int64 there = (first >> shift) * pitch + column;
#pragma unroll IN_FLIGHT
        for (int here = first; here < size; here += THREADS * N, there += stride)
            move(unit, here, there);
    }
};
