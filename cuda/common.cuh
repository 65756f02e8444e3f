// What all kernels share. There are no system headers, so that NVRTC alone can compile this.
//
// A kernel takes one struct. Every field is 8 bytes wide, so there is no padding to get wrong.
// Grids and blocks have one axis, and offsets into tensors are 64-bit.
#pragma once

typedef long long i64;
typedef unsigned long long u64;
typedef unsigned int u32;

// Marks a constant, an enum or a struct that launch code needs: `build.py` writes it out for Rust.
#define EXPORT
// Exports a size that only launch code needs. As a constant that no kernel uses, it would become a variable in the PTX.
#define EXPORT_BYTES(name, bytes) enum { name = bytes }
#define DEVICE __device__ __forceinline__
// Asking for only one resident block keeps the assembler from trading registers for spills.
#ifndef KERNEL
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads, 1)
// This one has at most 64 registers for each thread, so that 1,024 threads are resident. `build.py` refuses a spill.
#define LEAN_KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads, 1024 / (threads))
#else
#define LEAN_KERNEL KERNEL
#endif

EXPORT constexpr int BLOCK = 256;

// Floats come first.
EXPORT enum DType : i64 { F16, BF16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, BOOL };

EXPORT struct Tensor {
    char* data;  // null if the tensor is absent
    i64 dtype;
    i64 strides[4];
    // Whether four neighbours along axis 1, from any multiple of four, are one aligned piece of memory.
    i64 has_quads;

    DEVICE i64 at(i64 a, i64 b = 0, i64 c = 0, i64 d = 0) const {
        return a * strides[0] + b * strides[1] + c * strides[2] + d * strides[3];
    }
};

struct Half {
    unsigned short bits;
    DEVICE Half() {}
    DEVICE Half(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
    DEVICE operator float() const {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
    }
};

struct Bfloat {
    unsigned short bits;
    DEVICE Bfloat() {}
    DEVICE Bfloat(float value) {
        u32 wide = __float_as_uint(value);
        bits = value == value ? (wide + 0x7fff + (wide >> 16 & 1)) >> 16 : 0x7fc0;
    }
    DEVICE operator float() const { return __uint_as_float(u32(bits) << 16); }
};

template <class F> DEVICE F infinity() { return F(__uint_as_float(0x7f800000)); }
template <class F> DEVICE F not_a_number() { return F(__uint_as_float(0x7fc00000)); }
template <class F> DEVICE bool is_finite(F value) { return fabs(value) < infinity<F>(); }
// The first argument if either is NaN, as on the CPU.
template <class F> DEVICE F at_least(F value, F other) { return value < other ? other : value; }
template <class F> DEVICE F at_most(F value, F other) { return other < value ? other : value; }
DEVICE i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

// Divides `index` by `count`, and returns the remainder.
template <class I> DEVICE I peel(I& index, I count) {
    I rest = index;
    index /= count;
    return rest - index * count;
}

template <class T> DEVICE T& element(const Tensor& tensor, i64 at) { return reinterpret_cast<T*>(tensor.data)[at]; }

// These look at the dtype on every call. The branch is uniform, so that suits all but the innermost loops.
template <class F> DEVICE F load(const Tensor& tensor, i64 at) {
    if (tensor.dtype == F32) return element<float>(tensor, at);
    if (tensor.dtype == F16) return float(element<Half>(tensor, at));
    if (tensor.dtype == BF16) return float(element<Bfloat>(tensor, at));
    return F(element<double>(tensor, at));
}

template <class F> DEVICE void store(const Tensor& tensor, i64 at, F value) {
    if (tensor.dtype == F32) element<float>(tensor, at) = float(value);
    else if (tensor.dtype == F16) element<Half>(tensor, at) = Half(float(value));
    else if (tensor.dtype == BF16) element<Bfloat>(tensor, at) = Bfloat(float(value));
    else element<double>(tensor, at) = value;
}

DEVICE i64 load_integer(const Tensor& tensor, i64 at) {
    if (tensor.dtype == I8) return element<signed char>(tensor, at);
    // Any byte but 0 is true.
    if (tensor.dtype == U8 || tensor.dtype == BOOL) return min(u32(element<unsigned char>(tensor, at)), tensor.dtype == BOOL ? 1u : 255u);
    if (tensor.dtype == I16) return element<short>(tensor, at);
    if (tensor.dtype == U16) return element<unsigned short>(tensor, at);
    if (tensor.dtype == I32) return element<int>(tensor, at);
    if (tensor.dtype == U32) return element<u32>(tensor, at);
    return element<i64>(tensor, at);
}

DEVICE double load_number(const Tensor& tensor, i64 at) {
    if (tensor.dtype <= F64) return load<double>(tensor, at);
    i64 value = load_integer(tensor, at);
    return tensor.dtype == U64 ? double(u64(value)) : double(value);
}

// Number `k` of a RoI, where number 0 is its image.
DEVICE double box_number(const Tensor& boxes, i64 index_columns, i64 row, int k) {
    return k + index_columns > 0 ? load_number(boxes, boxes.at(row, k + index_columns - 1)) : 0;
}

DEVICE bool is_index(double number, i64 size) { return number >= 0 && number < size && number == trunc(number); }

// Crops share the kernels of RoIAlign, but their map is an image that ends at its edge, and in which a box with no area
// holds nothing.
#ifndef IS_CROP
#define IS_CROP false
#endif

// Whether a sample reads an axis of `size` pixels, whose first centre is at 0.
template <class F> DEVICE bool is_on_map(F position, F size) {
    return IS_CROP ? position >= F(-0.5) && position <= size - F(0.5) : position >= -1 && position <= size;
}

// How a kernel reads and writes its large tensors: as one type that sums in float, or as `Any` mix that sums in double.
struct Any {};

template <class T> struct Access {
    typedef float Real;
    struct __align__(4 * sizeof(T)) Quad { T values[4]; };

    static DEVICE float get(const Tensor& tensor, i64 at) { return element<T>(tensor, at); }

    // Reads `count` of four elements that are `step` apart; the rest are left alone.
    static DEVICE void get_four(const Tensor& tensor, i64 at, i64 step, int count, float* values) {
        if (tensor.has_quads) {
            Quad quad = *reinterpret_cast<const Quad*>(&element<T>(tensor, at));
            for (int k = 0; k < 4; k++) values[k] = quad.values[k];
        } else {
            for (int k = 0; k < 4; k++) if (k < count) values[k] = get(tensor, at + k * step);
        }
    }

    static DEVICE void set_four(const Tensor& tensor, i64 at, int count, const float* values) {
        Quad quad;
        for (int k = 0; k < 4; k++) quad.values[k] = T(values[k]);
        if (tensor.has_quads) {
            *reinterpret_cast<Quad*>(&element<T>(tensor, at)) = quad;
        } else {
            for (int k = 0; k < 4; k++) if (k < count) element<T>(tensor, at + k * tensor.strides[1]) = quad.values[k];
        }
    }
};

template <> struct Access<Any> {
    typedef double Real;

    static DEVICE double get(const Tensor& tensor, i64 at) { return load<double>(tensor, at); }

    static DEVICE void get_four(const Tensor& tensor, i64 at, i64 step, int count, double* values) {
        for (int k = 0; k < 4; k++) if (k < count) values[k] = get(tensor, at + k * step);
    }

    static DEVICE void set_four(const Tensor& tensor, i64 at, int count, const double* values) {
        for (int k = 0; k < 4; k++) if (k < count) store(tensor, at + k * tensor.strides[1], values[k]);
    }
};

template <class T> struct StoreFour {
    DEVICE void operator()(const Tensor& tensor, i64 at, int count, const typename Access<T>::Real* values) const {
        Access<T>::set_four(tensor, at, count, values);
    }
};

// Defines the four kernels `name_f32`, `name_f16`, `name_bf16` and `name_any` from the template `name<T>`.
// Those that sum in float are each a `FLOAT_KERNEL`.
#define FOR_EACH_ACCESS(name, Params, FLOAT_KERNEL)                      \
    FLOAT_KERNEL(BLOCK) name##_f32(const Params p) { name<float>(p); }   \
    FLOAT_KERNEL(BLOCK) name##_f16(const Params p) { name<Half>(p); }    \
    FLOAT_KERNEL(BLOCK) name##_bf16(const Params p) { name<Bfloat>(p); } \
    KERNEL(BLOCK) name##_any(const Params p) { name<Any>(p); }

// Defines `name_f32` and `name_f64` from the template `name<F>`.
#define FOR_EACH_REAL(name, threads, Params)                    \
    KERNEL(threads) name##_f32(const Params p) { name<float>(p); } \
    KERNEL(threads) name##_f64(const Params p) { name<double>(p); }
