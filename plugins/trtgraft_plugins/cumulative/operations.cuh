// The operations. Macros: ELEMENT, the type; OPERATION, one of the structs below.
#pragma once

#include <cuda/std/limits>
#include <cuda/std/type_traits>

#include "elements.cuh"

using Element = ELEMENT;
using Value = Wide<Element>;
using Limits = cuda::std::numeric_limits<Value>;

// Integers wrap, which C++ promises only of unsigned ones.
using Wrapping = cuda::std::conditional_t<
    Limits::is_integer, cuda::std::conditional_t<sizeof(Value) == 8, uint64, unsigned>, Value>;

struct Sum {
    __device__ static Value identity() { return 0; }
    __device__ static Value apply(Value a, Value b) { return Wrapping(a) + Wrapping(b); }
};

struct Prod {
    __device__ static Value identity() { return 1; }
    __device__ static Value apply(Value a, Value b) { return Wrapping(a) * Wrapping(b); }
};

// A NaN wins, as in NumPy.
struct Max {
    __device__ static Value identity() {
        return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    }
    __device__ static Value apply(Value a, Value b) { return a > b || a != a ? a : b; }
};

struct Min {
    __device__ static Value identity() {
        return Limits::has_infinity ? Limits::infinity() : Limits::max();
    }
    __device__ static Value apply(Value a, Value b) { return a < b || a != a ? a : b; }
};

using Op = OPERATION;

// Take `element` into `running`, and give the output for its place.
__device__ inline Element advance(Value& running, Element element, bool exclusive) {
    const Value before = running;
    running = Op::apply(running, Value(element));
    return Element(exclusive ? before : running);
}
