// Noise from the Squares counter-based generator (Widynski, 2020). values.py is the same in NumPy,
// and gives the macros KEY_OF_KEYS, STRIDE and QUANTILE.
#include "fill.cuh"

struct Scaling {
    float scale, shift, least, most;

    // Not fused, so that NumPy gives the same bits.
    __device__ float apply(float draw) const { return __fadd_rn(__fmul_rn(draw, scale), shift); }
};

__device__ uint64 swap_halves(uint64 x) { return x << 32 | x >> 32; }

// `y` is the counter times the key.
__device__ uint64 squares(uint64 y, uint64 key) {
    const uint64 z = y + key;
    uint64 x = swap_halves(y * y + y);
    x = swap_halves(x * x + z);
    x = swap_halves(x * x + y);
    return x * x + z;
}

// `state` is the seed and the offset. `shape` turns 32 random bits into an output.
template <class Shape>
__device__ void draw(Element* y, int64 count, const uint64* state, uint64 stream, Shape shape) {
    const uint64 key = squares((state[0] + stream) * KEY_OF_KEYS, KEY_OF_KEYS) * 2 + 1;
    const uint64 first = state[1] * STRIDE;
    fill(y, count, [&](int64 index, auto& pack) {
        uint64 product = (first + index) * key;
#pragma unroll
        for (Element& element : pack.at) {
            element = shape(unsigned(squares(product, key) >> 32));
            product += key;
        }
    });
}

extern "C" __global__ void __launch_bounds__(THREADS)
uniform(Element* y, int64 count, const uint64* state, uint64 stream, Scaling scaling) {
    draw(y, count, state, stream, [&](unsigned bits) {
        const float value = scaling.apply((bits >> 8) * 0x1p-24f);
        return value != value ? value : fminf(fmaxf(value, scaling.least), scaling.most);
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
