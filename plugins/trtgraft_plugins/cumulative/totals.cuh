// How tiles learn, in one pass and in a fixed order, the total of the tiles before them.
//
// The usual decoupled look-back takes whichever prefix is ready first, so its rounding depends on
// timing. Here the totals form a tree: level 0 has one for each tile, and each level above has one
// for every `radix` of the level below. The digits of a tile's index, in that radix, say how many
// totals of each level precede it. No total waits for another of its own level, so there is no
// chain from tile to tile either.
//
// A total covers only what follows the last fresh start in its range. Waiting is safe because
// blocks start in the order of their index, which CUB's own scans rely on too.
#pragma once

#include "tiling.cuh"

// Like volatile accesses, but coherent across this GPU only.
__device__ inline uint64 load_relaxed(const uint64* address) {
    uint64 word;
    asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(word) : "l"(address) : "memory");
    return word;
}

__device__ inline void store_relaxed(uint64* address, uint64 word) {
    asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(address), "l"(word) : "memory");
}

// Every 32 bits of a value share a word with a "ready" bit, so no fence is needed.
struct Slot {
    static constexpr int WORDS = sizeof(Value) / 4;
    uint64 words[WORDS];

    __device__ void publish(Value value) {
        unsigned halves[WORDS];
        memcpy(halves, &value, sizeof value);
        for (int i = 0; i < WORDS; ++i) store_relaxed(words + i, 1ull << 32 | halves[i]);
    }

    __device__ Value wait() const {
        unsigned halves[WORDS];
        for (int i = 0; i < WORDS; ++i) {
            uint64 word;
            while ((word = load_relaxed(words + i)) == 0) __nanosleep(100);
            halves[i] = word;
        }
        Value value;
        memcpy(&value, halves, sizeof value);
        return value;
    }
};

// One column's tree, as one tile sees it.
struct Totals {
    const Tiling& tiling;
    Slot* slots; // of this column: zeroed before the launch, and `columns` apart
    int tile;
    int64 reach; // rows of the scan in progress that lie before the tile

    __device__ int digit(int level) const {
        return (tile >> level * tiling.radix_bits) & ((1 << tiling.radix_bits) - 1);
    }

    // Is the tile, given that it ends a total of `level`, also the end of one a level up?
    __device__ bool ends_parent(int level) const {
        return level + 1 < tiling.levels && digit(level) + 1 == 1 << tiling.radix_bits;
    }

    __device__ void publish(int level, Value total) const { own(level)->publish(total); }

    // This thread's share of the totals of `level` that precede the tile's own, under its parent.
    __device__ Value gather(int level, int group) const {
        const int shift = level * tiling.radix_bits;
        Value share = Op::identity();
        for (int back = group; back < digit(level); back += tiling.groups) {
            const int tiles_between = tile - (((tile >> shift) - back) << shift);
            if (int64(tiles_between) * tiling.height >= reach) break;
            share = Op::apply((own(level) - (back + 1) * tiling.columns)->wait(), share);
        }
        return share;
    }

private:
    __device__ Slot* own(int level) const {
        int index = tile >> level * tiling.radix_bits;
        for (int below = 0; below < level; ++below)
            index += tiling.tiles >> below * tiling.radix_bits;
        return slots + index * tiling.columns;
    }
};
