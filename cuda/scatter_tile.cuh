// The piece of a gradient that one block of a scatter owns, and its sums in fixed point.
#pragma once
#include "scatter_bins.cuh"

// A sum takes one word if it is of floats, and two if it is of doubles.
EXPORT constexpr int TILE_WORDS = 4096;

// These keep the compiler from working a value out again at each use. An address is one in global memory.
DEVICE void settle(u32& value) { asm("" : "+r"(value)); }
DEVICE void settle(float& value) { asm("" : "+f"(value)); }
template <class T> DEVICE const T* settled(const T* address) {
    asm("" : "+l"(address));
    __builtin_assume(__isGlobal(address));
    return address;
}

DEVICE Span shared_part(Span a, Span b) { return {max(a.first, b.first), min(a.end, b.end)}; }
DEVICE bool has_pixels(Span span) { return span.first < span.end; }

// A tile of one channel of one image. It is whole rows, or a part of one, so its pixels are consecutive in the plane.
struct Tile {
    u32 image, channel;
    Span rows, columns;
    u32 pixels;

    DEVICE explicit Tile(const RoiScatterParams& params) {
        const RoiParams& p = params.pooling;
        image = blockIdx.x, channel = peel(image, u32(p.channels) * u32(p.parts));
        auto next = [&](int axis) {
            const u32 side = params.tile[axis], first = peel(image, u32(params.tiles[axis])) * side;
            return Span{int(first), int(min(first + side, u32(p.levels[0].size[axis])))};
        };
        columns = next(1), rows = next(0);
        pixels = height() * width(), settle(pixels);
    }

    DEVICE u32 height() const { return rows.end - rows.first; }
    DEVICE u32 width() const { return columns.end - columns.first; }
    DEVICE u32 pixel(int y, int x) const { return (y - rows.first) * width() + (x - columns.first); }
    DEVICE i64 start_in(const Tensor& map) const { return map.at(image, channel, rows.first, columns.first); }
    DEVICE i64 offset_in(const Tensor& map, u32 pixel) const { return map.at(0, 0, pixel / width(), pixel % width()); }
};

template <class T, class F> DEVICE void store_as(const Tensor& tensor, i64 at, F value) {
    if constexpr (sizeof(typename Access<T>::Real) == 4) element<T>(tensor, at) = T(value);
    else store(tensor, at, value);
}

// A number in fixed point. Sums wrap round, so only the last of them has to fit.
template <class F> struct Fixed {
    static constexpr int WORDS = sizeof(F) / 4;
    u64 words[WORDS];

    DEVICE Fixed operator-() const {
        Fixed negated;
        for (int k = 0; k < WORDS; k++) negated.words[k] = -words[k];
        return negated;
    }

    DEVICE void operator+=(const Fixed& other) { for (int k = 0; k < WORDS; k++) words[k] += other.words[k]; }

    // In shared memory an atomic of 64 bits is a loop of tries, so this adds each half, the second with the first's carry.
    DEVICE void add_atomically(const Fixed& term) {
        for (int k = 0; k < WORDS; k++) {
            u32* halves = reinterpret_cast<u32*>(&words[k]);
            const u32 low = term.words[k], carry = atomicAdd(&halves[0], low) + low < low;
            atomicAdd(&halves[1], u32(term.words[k] >> 32) + carry);
        }
    }
};

DEVICE u32 biased_exponent(float value) { return __float_as_uint(value) >> 23 & 0xff; }
DEVICE u32 biased_exponent(double value) { return u64(__double_as_longlong(value)) >> 52 & 0x7ff; }

// Converts to fixed point and back.
template <class F> struct Scale {
    static constexpr bool IS_FLOAT = sizeof(F) == 4;
    static constexpr int BIAS = IS_FLOAT ? 127 : 1023;
    static constexpr int FINEST = IS_FLOAT ? 149 : 1074;  // every `F` is a multiple of 2 to minus this
    F up[2];  // a power of two in two factors, since it may be too large for one
    F down;   // its inverse
    F fine;   // the second word's scale over the first's

    static DEVICE F power(int exponent) {
        if constexpr (IS_FLOAT) return __uint_as_float(exponent + BIAS << 23);
        else return __longlong_as_double(i64(exponent + BIAS) << 52);
    }

    // Leaves room for so many `terms` to meet in one pixel, if none has a larger biased `exponent`.
    DEVICE Scale(u32 exponent, u64 terms) {
        const int spare = __clzll(terms + 1) - 4, shift = min(spare - (int(exponent) - BIAS + 1), FINEST), half = shift >> 1;
        up[0] = power(half), up[1] = power(shift - half), down = power(-half) * power(half - shift);
        fine = power(spare);
        if constexpr (IS_FLOAT) settle(up[0]), settle(up[1]);
    }

    DEVICE F scaled(F value) const { return value * up[0] * up[1]; }

    DEVICE Fixed<F> fixed(F scaled) const {
        if constexpr (IS_FLOAT) return {u64(__float2ll_rn(scaled))};
        else return {u64(i64(scaled)), u64(i64((scaled - trunc(scaled)) * fine))};
    }

    DEVICE F real(const Fixed<F>& sum) const {
        F scaled = i64(sum.words[0]);
        if constexpr (!IS_FLOAT) scaled += i64(sum.words[1]) / fine;
        return scaled * down;
    }
};

// Infinities and NaN have no fixed-point form. A pixel has a bit for each infinity instead, and NaN sets both.
struct __align__(16) Infinities {
    enum : u32 { PLUS = 1, MINUS = 2, PIXELS_IN_WORD = 16 };
    u32 words[TILE_WORDS / PIXELS_IN_WORD];

    template <class F> DEVICE void add(u32 pixel, F value) {
        atomicOr(&words[pixel / PIXELS_IN_WORD], ((value < 0 ? 0 : PLUS) | (value > 0 ? 0 : MINUS)) << pixel % PIXELS_IN_WORD * 2);
    }

    // Overwrites the pixels that have any.
    template <class T> DEVICE void write(const Tensor& map, const Tile& tile) const {
#pragma unroll 1
        for (u32 pixel = threadIdx.x; pixel < tile.pixels; pixel += blockDim.x) {
            const u32 bits = words[pixel / PIXELS_IN_WORD] >> pixel % PIXELS_IN_WORD * 2 & (PLUS | MINUS);
            const float sum = bits == PLUS ? infinity<float>() : bits == MINUS ? -infinity<float>() : not_a_number<float>();
            if (bits) store_as<T>(map, tile.start_in(map) + tile.offset_in(map, pixel), sum);
        }
    }
};

template <int THREADS, class Memory> DEVICE void clear(Memory& memory) {
    struct __align__(16) Piece { u64 words[2]; };
    constexpr int PIECES = sizeof(Memory) / sizeof(Piece);
    Piece* own = reinterpret_cast<Piece*>(&memory) + threadIdx.x;
    for (int k = 0; k < PIECES; k += THREADS) if (k + THREADS <= PIECES || k + threadIdx.x < PIECES) own[k] = {};
}

template <class T, int THREADS, class F>
DEVICE void write_sums(const Tensor& map, const Tile& tile, const Scale<F>& scale, const Fixed<F>* sums) {
    const i64 start = tile.start_in(map);
    if constexpr (sizeof(F) == 4) {
        if (map.strides[3] == 1 && map.strides[2] == tile.width()) {
            constexpr int AT_ONCE = 4;
            T* result = &element<T>(map, start + threadIdx.x);
            const Fixed<F>* sum = sums + threadIdx.x;
            int left = tile.pixels - threadIdx.x;
#pragma unroll 1
            for (; left > (AT_ONCE - 1) * THREADS; left -= AT_ONCE * THREADS, result += AT_ONCE * THREADS, sum += AT_ONCE * THREADS) {
                for (int k = 0; k < AT_ONCE; k++) result[k * THREADS] = T(scale.real(sum[k * THREADS]));
            }
            for (int k = 0; k < AT_ONCE - 1; k++) if (k * THREADS < left) result[k * THREADS] = T(scale.real(sum[k * THREADS]));
            return;
        }
    }
#pragma unroll 1
    for (u32 pixel = threadIdx.x; pixel < tile.pixels; pixel += THREADS) store_as<T>(map, start + tile.offset_in(map, pixel), scale.real(sums[pixel]));
}

// For a tile that holds each pixel's difference from the one above it. A thread goes down a column.
template <class T, int THREADS, class F>
DEVICE void write_running_sums(const Tensor& map, const Tile& tile, const Scale<F>& scale, const Fixed<F>* differences) {
    constexpr int AT_ONCE = 8;
#pragma unroll 1
    for (u32 x = threadIdx.x; x < tile.width(); x += THREADS) {
        const Fixed<F>* difference = differences + x;
        const i64 top = tile.start_in(map) + x * map.strides[3];
        char* result = map.data + top * sizeof(T);
        Fixed<F> sum = {};
        auto step = [&](u32 y) {
            sum += *difference, difference += tile.width();
            if constexpr (sizeof(F) == 4) *reinterpret_cast<T*>(result) = T(scale.real(sum)), result += map.strides[2] * sizeof(T);
            else store(map, top + y * map.strides[2], scale.real(sum));
        };
        u32 y = 0;
#pragma unroll 1
        for (; y + AT_ONCE <= tile.height() && sizeof(F) == 4; y += AT_ONCE) for (int k = 0; k < AT_ONCE; k++) step(y + k);
#pragma unroll 1
        for (; y < tile.height(); y++) step(y);
    }
}
