// Noise from the Squares counter-based generator (Widynski, 2020). values.py is the same in NumPy,
// and gives the macros KEY_OF_KEYS, STRIDE and QUANTILE.
#include "fill.cuh"

struct Scaling {
    float scale, shift, least, most;

    // Not fused, so that NumPy gives the same bits.
    __device__ float apply(float draw) const { return __fadd_rn(__fmul_rn(draw, scale), shift); }
};

// x * x + addend, with its halves swapped. Spelt out, it takes two multiplications, not three.
__device__ uint64 mix(uint64 x, uint64 addend) {
    const unsigned low = x, high = x >> 32;
    const uint64 partial = uint64(low) * low + addend;
    return partial << 32 | unsigned(partial >> 32) + low * (high + high);
}

__device__ uint64 swap_halves(uint64 x) { return x << 32 | x >> 32; }

// The draws of consecutive counters.
struct Squares {
    uint64 key, y; // y is the counter times the key
    // The first round, y * y + y, is a parabola in the counter, so additions can follow it.
    uint64 parabola, slope;

    __device__ Squares(uint64 counter, uint64 key)
        : key(key), y(counter * key), parabola(y * y + y), slope((2 * y + key + 1) * key) {}

    __device__ uint64 next() {
        const uint64 z = y + key;
        const uint64 x = mix(mix(mix(swap_halves(parabola), z), y), z);
        y = z, parabola += slope, slope += 2 * key * key;
        return swap_halves(x);
    }
};

// `state` is the seed and the offset. `shape` turns 32 random bits into an output.
template <class Shape>
__device__ void draw(Element* y, int64 count, const uint64* state, uint64 stream, Shape shape) {
    const uint64 key = Squares(state[0] + stream, KEY_OF_KEYS).next() * 2 + 1;
    const uint64 first = state[1] * STRIDE;
    fill(y, count, [&](int64 index, auto& pack) {
        Squares squares(first + index, key);
#pragma unroll
        for (Element& element : pack.at) element = shape(unsigned(squares.next() >> 32));
    });
}

extern "C" __global__ void __launch_bounds__(THREADS)
uniform(Element* y, int64 count, const uint64* state, uint64 stream, Scaling scaling) {
    draw(y, count, state, stream, [&](unsigned bits) {
        const float value = scaling.apply((bits >> 8) * 0x1p-24f);
        return fminf(fmaxf(value, scaling.least), scaling.most);
    });
}

// The hardware's approximations are within an ulp or two, and their arguments never subnormal.
__device__ float root_of_two_minus_log(float x) {
    float log2, root;
    asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(log2) : "f"(x));
    asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(2.0f - log2 * 0.693147181f));
    return root;
}

extern "C" __global__ void __launch_bounds__(THREADS)
normal(Element* y, int64 count, const uint64* state, uint64 stream, Scaling scaling) {
    draw(y, count, state, stream, [&](unsigned bits) {
        constexpr float coefficients[] = {QUANTILE};
        const bool negative = bits < 1u << 31;
        const float tail = (negative ? bits : ~bits) * 0x1p-31f + 0x1p-32f;
        const float t = root_of_two_minus_log(tail * (2.0f - tail)) - 3.25f;
        float ratio = coefficients[0];
#pragma unroll
        for (int i = 1; i < sizeof coefficients / sizeof(float); ++i)
            ratio = ratio * t + coefficients[i];
        return scaling.apply(ratio * (negative ? tail - 1.0f : 1.0f - tail));
    });
}
