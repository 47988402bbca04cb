// Element types, and packs of them that move in one access. Any kernel may include this.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

using int8 = signed char;
using uint8 = unsigned char;
using int64 = long long;
using uint64 = unsigned long long;

constexpr int PACK_BYTES = 16;

template <class Element, int N = PACK_BYTES / sizeof(Element)>
struct alignas(N * sizeof(Element)) Pack {
    static constexpr int size = N;
    Element at[N];
};

__device__ inline bool holds_packs(const void* address) {
    return reinterpret_cast<uint64>(address) % PACK_BYTES == 0;
}

// Half precision is for storage: arithmetic is done in FP32.
template <class Element> struct Widen { using type = Element; };
template <> struct Widen<__half> { using type = float; };
template <> struct Widen<__nv_bfloat16> { using type = float; };
template <class Element> using Wide = typename Widen<Element>::type;
