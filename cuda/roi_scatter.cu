// Backward of `roi_pool` and the position-sensitive operators, in which a pixel gets too few terms to gather them.
//
// A block owns a tile of one channel of one image, which is usually the whole plane, and keeps it in shared memory.
// Its threads go through the image's bins twice: to find the largest term, and to add the terms up in fixed point.
// Integers add up to the same in any order, so the bits are the same on every run.
#include "roi_records.cuh"

// A sum takes one word if it is of floats, and two if it is of doubles.
EXPORT constexpr int TILE_WORDS = 4096;

DEVICE u32 biased_exponent(float value) { return __float_as_uint(value) >> 23 & 0xff; }
DEVICE u32 biased_exponent(double value) { return u64(__double_as_longlong(value)) >> 52 & 0x7ff; }

template <class F> struct FixedTile {
    static constexpr int WORDS = sizeof(F) / 4, BIAS = WORDS == 1 ? 127 : 1023;
    // Infinities and NaN have no fixed-point form. A pixel has a bit for each infinity instead, and NaN sets both.
    enum : u32 { PLUS_INFINITY = 1, MINUS_INFINITY = 2 };

    struct Memory {
        u64 words[TILE_WORDS];
        u32 infinities[TILE_WORDS / 16];
        u32 exponent;  // biased, of the largest finite term
        u32 has_infinities;
    };

    Memory& memory;
    F up[2], down[2];  // a power of two in two factors, since it may be too large for one
    F fine;            // the second word's scale over the first's

    static DEVICE F power(int exponent) {
        if constexpr (WORDS == 1) return __uint_as_float(exponent + BIAS << 23);
        else return __longlong_as_double(i64(exponent + BIAS) << 52);
    }

    // Leaves room for so many `terms` to meet in one pixel.
    DEVICE FixedTile(Memory& memory, u64 terms) : memory(memory) {
        const int spare = __clzll(terms) - 4, shift = spare - (int(memory.exponent) - BIAS + 1);
        up[0] = power(shift / 2), up[1] = power(shift - shift / 2), down[0] = power(-(shift / 2)), down[1] = power(shift / 2 - shift);
        fine = power(spare);
    }

    DEVICE F scaled(F value) const { return value * up[0] * up[1]; }

    DEVICE void add_scaled(u32 pixel, F value) const {
        atomicAdd(&memory.words[WORDS * pixel], u64(i64(value)));
        if constexpr (WORDS == 2) atomicAdd(&memory.words[2 * pixel + 1], u64(i64((value - trunc(value)) * fine)));
    }

    DEVICE void add_not_finite(u32 pixel, F value) const {
        const u32 bits = (value < 0 ? 0 : PLUS_INFINITY) | (value > 0 ? 0 : MINUS_INFINITY);
        atomicOr(&memory.infinities[pixel / 16], bits << pixel % 16 * 2);
        atomicOr(&memory.has_infinities, 1u);
    }

    DEVICE void add(u32 pixel, F value) const { is_finite(value) ? add_scaled(pixel, scaled(value)) : add_not_finite(pixel, value); }

    DEVICE F finite_sum(u32 pixel) const {
        F scaled = i64(memory.words[WORDS * pixel]);
        if constexpr (WORDS == 2) scaled += i64(memory.words[2 * pixel + 1]) / fine;
        return scaled * down[0] * down[1];
    }

    DEVICE F sum(u32 pixel) const {
        const u32 bits = memory.infinities[pixel / 16] >> pixel % 16 * 2 & 3;
        return !bits ? finite_sum(pixel) : bits == PLUS_INFINITY ? infinity<F>() : bits == MINUS_INFINITY ? -infinity<F>() : not_a_number<F>();
    }
};

// A block's share of the gradient. It is whole rows, or a part of one, so its pixels are consecutive in the plane.
struct Share {
    u32 image, channel;
    Span rows, columns;

    DEVICE explicit Share(const RoiBackwardParams& params) {
        const RoiParams& p = params.pooling;
        image = blockIdx.x, channel = peel(image, u32(p.channels * p.parts));
        auto next = [&](int axis) {
            const u32 size = p.levels[0].size[axis], side = params.tile[axis], first = peel(image, (size + side - 1) / side) * side;
            return Span{int(first), int(min(first + side, size))};
        };
        columns = next(1), rows = next(0);
    }

    DEVICE u32 width() const { return columns.end - columns.first; }
    DEVICE u32 pixels() const { return (rows.end - rows.first) * width(); }
    DEVICE u32 pixel(int y, int x) const { return (y - rows.first) * width() + (x - columns.first); }
};

DEVICE Span shared_part(Span a, Span b) { return {max(a.first, b.first), min(a.end, b.end)}; }

template <class F> DEVICE void spread_mean(const FixedTile<F>& tile, const Share& share, const Axis* axes, u32 i, u32 j, F grad) {
    const Span down = span(MEAN, axes[0], i), across = span(MEAN, axes[1], j);
    const Span rows = shared_part(down, share.rows), columns = shared_part(across, share.columns);
    if (rows.first >= rows.end || columns.first >= columns.end) return;
    auto for_each_pixel = [&](auto visit) {
        const u32 width = columns.end - columns.first, end = share.pixel(rows.end, columns.first);
#pragma unroll 1
        for (u32 first = share.pixel(rows.first, columns.first); first < end; first += share.width()) {
#pragma unroll 1
            for (u32 pixel = first; pixel < first + width; pixel++) visit(pixel);
        }
    };
    const F each = tile.scaled(grad / (F(down.end - down.first) * F(across.end - across.first)));
    if (is_finite(grad)) for_each_pixel([&](u32 pixel) { tile.add_scaled(pixel, each); });
    else for_each_pixel([&](u32 pixel) { tile.add_not_finite(pixel, grad); });
}

template <class F> DEVICE void spread_samples(const FixedTile<F>& tile, const Share& share, const Axis* axes, u32 i, u32 j, F grad) {
    const FloatAxis down = axes[0].narrow, across = axes[1].narrow;
    if (down.exists() && across.exists() && is_finite(grad)) {
        const F each = tile.scaled(grad) * down.inverse_samples * across.inverse_samples;
        const u32 width = share.width(), height = share.rows.end - share.rows.first;
#pragma unroll 1
        for (float row = 0; row < down.samples; row++) {
            // A sample that reads nothing is at -2, and so outside the tile.
            const float y = down.clamped_position(i, row), below = y - floorf(y);
            const u32 top = int(y) - share.rows.first;
#pragma unroll 1
            for (float column = 0; column < across.samples; column++) {
                const float x = across.clamped_position(j, column), right = x - floorf(x);
                const u32 left = int(x) - share.columns.first;
                for (u32 k = 0; k < 4; k++) {
                    const F term = (k / 2 ? below : 1 - below) * each * (k % 2 ? right : 1 - right);
                    if (top + k / 2 < height && left + k % 2 < width) tile.add_scaled((top + k / 2) * width + left + k % 2, term);
                }
            }
        }
        return;
    }
    const Span rows = shared_part(span(SAMPLED, axes[0], i), share.rows), columns = shared_part(span(SAMPLED, axes[1], j), share.columns);
#pragma unroll 1
    for (int y = rows.first; y < rows.end; y++) {
        const F of_row = weight<F>(axes[0], i, y);
#pragma unroll 1
        for (int x = columns.first; x < columns.end && of_row != 0; x++) {
            const F both = of_row * weight<F>(axes[1], j, x);
            if (both != 0) tile.add(share.pixel(y, x), both * grad);
        }
    }
}

template <class T, Rule RULE> DEVICE void roi_scatter(const RoiBackwardParams& params) {
    typedef typename Access<T>::Real F;
    const RoiParams& p = params.pooling;
    __shared__ typename FixedTile<F>::Memory memory;
    const Share share(params);
    const Range range = range_of(params, share.image, 0);
    for (int k = 0; k < TILE_WORDS / BLOCK; k++) memory.words[k * BLOCK + threadIdx.x] = 0;
    static_assert(TILE_WORDS / 16 == BLOCK, "a thread clears one word of bits");
    memory.infinities[threadIdx.x] = 0;
    if (threadIdx.x == 0) memory.exponent = memory.has_infinities = 0;
    __syncthreads();

    // Under `MAX` all bins of a RoI read this channel, and neighbouring threads take neighbouring bins. Else one does.
    const u64 bins = RULE == MAX ? p.bins[0] * p.bins[1] : 1;
    const u32 team = min(bins, u64(BLOCK)), teams = BLOCK / team;
    const u32 channel = share.channel / u32(p.parts), part = share.channel % u32(p.parts);
    // Calls `visit(term)`. A thread reads several terms before it visits them, so that it waits for them all at once.
    struct Term { bool exists; u32 roi, i, j, place; F grad; };
    constexpr int AT_ONCE = RULE == MAX ? 4 : 1;
    auto for_each_term = [&](auto visit) {
#pragma unroll 1
        for (u64 bin = part + threadIdx.x % team; bin < part + bins && threadIdx.x < team * teams; bin += team) {
            const u32 i = bin / p.bins[1], j = bin - i * p.bins[1];
            u32 roi = range.first() + threadIdx.x / team;
            i64 in_pooled = p.pooled.at(roi, channel, i, j), in_argmax = p.argmax.at(roi, channel, i, j);
#pragma unroll 1
            while (roi < range.end) {
                Term terms[AT_ONCE];
                for (int k = 0; k < AT_ONCE; k++, roi += teams) {
                    const Window window = window_of(params, min(roi, range.end - 1));
                    terms[k] = {roi < range.end && window.image == share.image && meet(window.spans[0], share.rows), roi, i, j};
                }
                for (int k = 0; k < AT_ONCE; k++) {
                    Term& term = terms[k];
                    if (term.exists) term.grad = Access<T>::get(p.pooled, in_pooled);
                    if (term.exists && RULE == MAX) term.place = element<u32>(p.argmax, in_argmax);
                    in_pooled += teams * p.pooled.strides[0], in_argmax += teams * p.argmax.strides[0];
                }
                for (int k = 0; k < AT_ONCE; k++) if (terms[k].exists) visit(terms[k]);
            }
        }
    };

    F largest = 0;
    for_each_term([&](const Term term) {
        const float* heaviest = window_of(params, term.roi).heaviest;
        if (is_finite(term.grad)) largest = fmax(largest, RULE == SAMPLED ? fabs(term.grad) * heaviest[0] * heaviest[1] : fabs(term.grad));
    });
    u32 exponent = biased_exponent(largest);
    for (int step = 16; step; step /= 2) exponent = max(exponent, __shfl_xor_sync(~0u, exponent, step));
    if (threadIdx.x % 32 == 0) atomicMax(&memory.exponent, exponent);
    __syncthreads();

    const FixedTile<F> tile(memory, (range.end - range.first()) * bins + 1);
    const u32 first_place = share.rows.first * u32(p.levels[0].size[1]) + share.columns.first;
    for_each_term([&](const Term term) {
        if constexpr (RULE == MAX) {
            if (term.place - first_place < share.pixels()) tile.add(term.place - first_place, term.grad);
        } else if constexpr (RULE == MEAN) {
            spread_mean(tile, share, geometry_of(params, term.roi).axes, term.i, term.j, term.grad);
        } else {
            spread_samples(tile, share, geometry_of(params, term.roi).axes, term.i, term.j, term.grad);
        }
    });
    __syncthreads();

    const Tensor& map = p.levels[0].map;
    const i64 first = map.at(share.image, share.channel, share.rows.first, share.columns.first);
    if constexpr (sizeof(F) == 4) {
        if (map.strides[3] == 1 && map.strides[2] == share.width() && !memory.has_infinities) {
            T* own = &element<T>(map, first + threadIdx.x);
            for (int k = 0; k < TILE_WORDS; k += BLOCK) if (k + threadIdx.x < share.pixels()) own[k] = T(tile.finite_sum(k + threadIdx.x));
            return;
        }
    }
#pragma unroll 1
    for (u32 pixel = threadIdx.x; pixel < share.pixels(); pixel += BLOCK) {
        store(map, first + map.at(0, 0, pixel / share.width(), pixel % share.width()), tile.sum(pixel));
    }
}

template <class T> DEVICE void roi_scatter_samples(const RoiBackwardParams& p) { roi_scatter<T, SAMPLED>(p); }
template <class T> DEVICE void roi_scatter_mean(const RoiBackwardParams& p) { roi_scatter<T, MEAN>(p); }
template <class T> DEVICE void roi_scatter_max(const RoiBackwardParams& p) { roi_scatter<T, MAX>(p); }
FOR_EACH_ACCESS(roi_scatter_samples, RoiBackwardParams, ROOMY_KERNEL)
FOR_EACH_ACCESS(roi_scatter_mean, RoiBackwardParams, LEAN_KERNEL)
FOR_EACH_ACCESS(roi_scatter_max, RoiBackwardParams, LEAN_KERNEL)
