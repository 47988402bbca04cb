// y[i, j, ...] = start + i * step of axis 0 + j * step of axis 1 + ...
#include "fill.cuh"

// Integers wrap at 64 bits. Floats are computed as doubles, so that a long range does not drift.
template <class> struct Exact { using type = uint64; };
template <> struct Exact<float> { using type = double; };
using Number = Exact<Wide<Element>>::type;

__device__ uint64 stepped(uint64 base, uint64 index, uint64 step) { return base + index * step; }

// Not fused, so that NumPy gives the same bits.
__device__ double stepped(double base, double index, double step) {
    return __dadd_rn(base, __dmul_rn(index, step));
}

struct Axis {
    uint64 size, reciprocal; // (2^64 - 1) / size

    // Remove this axis from a flat index, and return the place along it. Division is too slow.
    __device__ uint64 split(uint64& index) const {
        const uint64 quotient = __umul64hi(index, reciprocal); // right, or one too small
        const uint64 place = index - quotient * size;
        index = quotient + (place >= size);
        return place >= size ? place - size : place;
    }
};

// Both list the axes from the last to the first.
struct Axes { Axis at[MOST_AXES]; };
struct Line { Number start, steps[MOST_AXES]; };

extern "C" __global__ void __launch_bounds__(THREADS)
linspace(Element* y, int64 count, int rank, const __grid_constant__ Axes axes,
         const __grid_constant__ Line fields, const Element* start_input,
         const Element* steps_input) {
    const auto step_of = [&](int axis) {
        return start_input ? Number(Wide<Element>(steps_input[rank - 1 - axis]))
                           : fields.steps[axis];
    };
    const Number start = start_input ? Number(Wide<Element>(*start_input)) : fields.start;
    const Number last_step = rank ? step_of(0) : 0;

    // The value where the row of a flat index begins, and the index's place in that row.
    const auto locate = [&](uint64 index, uint64& place) {
        Number base = start;
        place = rank > 1 ? axes.at[0].split(index) : index;
#pragma unroll 1
        for (int axis = 1; axis < rank; ++axis) {
            const uint64 along = axis + 1 < rank ? axes.at[axis].split(index) : index;
            base = stepped(base, Number(along), step_of(axis));
        }
        return base;
    };

    fill(y, count, [&](int64 index, auto& pack) {
        uint64 place;
        const Number base = locate(index, place), first = place;
        if (place + pack.size <= axes.at[0].size) {
#pragma unroll
            for (int i = 0; i < pack.size; ++i)
                pack.at[i] = Wide<Element>(stepped(base, first + i, last_step));
            return;
        }
#pragma unroll
        for (int i = 0; i < pack.size; ++i) { // the pack runs into the next row
            const Number own_base = locate(index + i, place);
            pack.at[i] = Wide<Element>(stepped(own_base, Number(place), last_step));
        }
    });
}
