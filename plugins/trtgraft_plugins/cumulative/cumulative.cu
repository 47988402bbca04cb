// Scans down the columns of a matrix, reading and writing each element once.
// Macros: ELEMENT and OPERATION; THREADS in a block; RUN, the rows that a thread scans in a tile.
#include <cub/block/block_scan.cuh>

#include "totals.cuh"

// The total since the last fresh start, and whether there was one.
struct Partial {
    Value total;
    int fresh;
};

struct Join {
    __device__ Partial operator()(Partial a, Partial b) const {
        return {b.fresh ? b.total : Op::apply(a.total, b.total), a.fresh | b.fresh};
    }
};

// Scans one Partial from each thread, down the groups of each column of a tile.
struct GroupScan {
    using BlockScan = cub::BlockScan<Partial, THREADS, cub::BLOCK_SCAN_WARP_SCANS>;
    struct Storage {
        typename BlockScan::TempStorage scan;
        Value given[THREADS], scanned[THREADS];
        bool fresh[THREADS];
    };

    Storage& storage;
    int groups, column, group;

    // Columns are laid end to end, each a fresh start, so one block-wide scan does them all.
    __device__ void run(Value total, bool fresh) const {
        // Threads left over by an odd width keep their own place, after all the columns.
        const int place = group < groups ? column * groups + group : threadIdx.x;
        storage.given[place] = total;
        storage.fresh[place] = fresh || group == 0;
        __syncthreads();
        Partial partial{storage.given[threadIdx.x], storage.fresh[threadIdx.x]};
        BlockScan(storage.scan).InclusiveScan(partial, partial, Join());
        storage.scanned[threadIdx.x] = partial.total;
        __syncthreads();
    }

    __device__ Value above() const {
        return group ? storage.scanned[column * groups + group - 1] : Op::identity();
    }

    __device__ Value total() const { return storage.scanned[column * groups + groups - 1]; }

    __device__ Value reduce(Value share) const { return run(share, false), total(); }
};

// Publish the tile's totals, and return the total of its column's scan before the tile.
__device__ Value look_back(const Totals& totals, const GroupScan& scan, bool active,
                           bool restarts) {
    const bool publishes = active && scan.group == 0;
    const auto share = [&](int level) {
        return active ? totals.gather(level, scan.group) : Op::identity();
    };
    const Value own = scan.total();
    if (publishes) totals.publish(0, own);

    // What others wait for comes first.
    Value before = Op::identity();
    int level = 0;
    for (; totals.ends_parent(level); ++level) {
        before = Op::apply(scan.reduce(share(level)), before);
        if (publishes) totals.publish(level + 1, restarts ? own : Op::apply(before, own));
    }
    // Then from the top, since the oldest totals are the first to be ready.
    Value rest = Op::identity();
    for (int upper = totals.tiling.levels - 1; upper >= level; --upper)
        rest = Op::apply(rest, share(upper));
    return Op::apply(scan.reduce(rest), before);
}

// One thread's way down (or up) its rows in shared memory.
struct Cursor {
    Element* at;
    int step;
    int until_start, period; // rows to the next fresh start, and between two
    Value running;

    template <bool MAY_RESTART>
    __device__ void scan(int count, bool exclusive) {
        for (; count >= 16; count -= 16) batch<16, MAY_RESTART>(exclusive);
#pragma unroll 1
        for (; count > 0; --count) batch<1, MAY_RESTART>(exclusive);
    }

    template <int N, bool MAY_RESTART>
    __device__ void batch(bool exclusive) {
        Element elements[N]; // loaded together, because a load cannot pass a store
#pragma unroll
        for (int k = 0; k < N; ++k) elements[k] = at[k * step];
#pragma unroll
        for (int k = 0; k < N; ++k) {
            if (MAY_RESTART && until_start == k) running = Op::identity(), until_start += period;
            at[k * step] = advance(running, elements[k], exclusive);
        }
        at += N * step, until_start -= N;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS)
scan_tiles(const Element* x, Element* y, bool exclusive, bool reverse,
           const __grid_constant__ Tiling tiling, Slot* slots) {
    __shared__ alignas(128) Element elements[THREADS * RUN];
    __shared__ GroupScan::Storage storage;

    const Tile tile(tiling, blockIdx.x, reverse);
    tile.start_load(elements, x);
    // A block that waits for others asks nothing of memory, so keep memory busy on its behalf.
    if (tiling.ahead && blockIdx.x + tiling.ahead < gridDim.x)
        Tile(tiling, blockIdx.x + tiling.ahead, reverse).prefetch(x);

    // Where scans start afresh in the tile: at `first_start`, then every `period` rows.
    const int64 rows_before = reverse ? tiling.rows - tile.top - tile.rows : tile.top;
    const int64 reach = tiling.levels ? rows_before % tiling.length : 0;
    const int period = min(tiling.length, int64(tile.rows));
    const int first_start = reach ? min(tiling.length - reach, int64(tile.rows)) : 0;

    const int column = threadIdx.x % tiling.width, group = threadIdx.x / tiling.width;
    const bool active = group < tiling.groups && column < tile.columns;
    const int row = group * RUN, count = active ? max(0, min(RUN, tile.rows - row)) : 0;
    const int until_start = row <= first_start ? first_start - row
                                               : period - 1 - (row - first_start - 1) % period;
    Cursor cursor{elements + (reverse ? tile.rows - 1 - row : row) * tiling.width + column,
                  reverse ? -tiling.width : tiling.width, until_start, period};

    finish_copies();

    // First pass: the total of the thread's rows since their last fresh start.
    const bool fresh = until_start < count;
    Value total = Op::identity();
#pragma unroll 16
    for (int k = fresh ? count - 1 - (count - 1 - until_start) % period : 0; k < count; ++k)
        total = Op::apply(total, Value(cursor.at[k * cursor.step]));

    const GroupScan scan{storage, tiling.groups, column, group};
    scan.run(total, fresh);
    cursor.running = active ? scan.above() : Op::identity();
    if (tiling.levels) {
        const Totals totals{tiling, slots + tile.left + column, tile.index, reach};
        const Value before = look_back(totals, scan, active, first_start < tile.rows);
        if (row < first_start) cursor.running = Op::apply(before, cursor.running);
    }

    // Second pass: the outputs, in place.
    if (__any_sync(~0u, fresh)) cursor.scan<true>(count, exclusive);
    else cursor.scan<false>(count, exclusive);
    tile.store(y, elements);
}

template <class Unit>
__device__ void walk(const Element* x, Element* y, int64 first, int64 step, int length,
                     bool exclusive) {
    const Unit* from = reinterpret_cast<const Unit*>(x) + first;
    Unit* to = reinterpret_cast<Unit*>(y) + first;
    Value running[Unit::size];
    for (Value& value : running) value = Op::identity();

    constexpr int BATCH = 4;
    for (; length > 0; length -= BATCH, from += BATCH * step, to += BATCH * step) {
        Unit units[BATCH];
#pragma unroll
        for (int k = 0; k < BATCH; ++k)
            if (k < length) units[k] = from[k * step];
#pragma unroll
        for (int k = 0; k < BATCH; ++k) {
            if (k >= length) break;
#pragma unroll
            for (int i = 0; i < Unit::size; ++i)
                units[k].at[i] = advance(running[i], units[k].at[i], exclusive);
            to[k * step] = units[k];
        }
    }
}

// Many short scans side by side would leave tiles nearly empty, so a thread walks each alone.
// A row is `across` packs if `packed`, else `across` elements.
extern "C" __global__ void __launch_bounds__(THREADS)
scan_short(const Element* x, Element* y, bool exclusive, bool reverse, int64 outer, int length,
           int64 across, bool packed) {
    const int64 thread = int64(blockIdx.x) * THREADS + threadIdx.x;
    if (thread >= outer * across) return;
    const int64 row = thread / across * length + (reverse ? length - 1 : 0);
    const int64 first = row * across + thread % across, step = reverse ? -across : across;
    if (packed) walk<Pack<Element>>(x, y, first, step, length, exclusive);
    else walk<Pack<Element, 1>>(x, y, first, step, length, exclusive);
}
