// Deformable convolution, around matrix products that the caller supplies.
//
// Output pixels, numbered through the whole batch, are taken a chunk at a time. Columns are [channel][tap][pixel], and
// a thread works out one tap's position once for a run of channels. Neighbouring threads have neighbouring pixels.
#include "common.cuh"

constexpr int RUN = 16;  // channels

struct DeformParams {
    Tensor input, offset, mask, bias;
    Tensor result;  // the output, or its gradient
    Tensor grad_offset, grad_mask, grad_bias;
    i64 images, channels, size[2], filters, groups, offset_groups, kernel[2], output[2], stride[2], padding[2], dilation[2];
    i64 first, pixels;  // the chunk
    char* columns;
    // The chunk of `result`: [group][pixel][filter] if its filters are adjacent, else [filter][pixel].
    char* matrix;
    i64 filters_are_adjacent;
    // The input's gradient, as [image][channel][row][column] of the working type.
    char* sums;
    // For a deterministic backward, the same in fixed point, with two words each for double. Else null.
    u64* fixed;
    const u64* largest;  // the bits of the largest finite magnitudes, as doubles, in the gradient, weights and mask
};

struct Pixel {
    i64 image, row, column;

    DEVICE Pixel(const DeformParams& p, i64 index) : image(index) {
        column = peel(image, p.output[1]);
        row = peel(image, p.output[0]);
    }
};

// One tap of one pixel, for the channels from `channel` on.
template <class F> struct Sample {
    bool exists;
    u32 pixel, tap, group;
    i64 channel, image, row, column;
    int count, top, left;
    F down, right, scale;
    bool reads[4];  // whether the pixel at (top, left), the one to its right and the two below are on the map

    // At exactly -1 a sample is zero but has a slope, so it counts as inside only `for_gradient`.
    DEVICE Sample(const DeformParams& p, i64 run, bool for_gradient) {
        const u32 taps = u32(p.kernel[0] * p.kernel[1]), group_channels = u32(p.channels) / u32(p.offset_groups);
        group = blockIdx.x;
        pixel = peel(group, u32((p.pixels + BLOCK - 1) / BLOCK)) * BLOCK + threadIdx.x;
        tap = peel(group, taps);
        u32 within = peel(group, (group_channels - 1) / u32(run) + 1) * u32(run);
        channel = group * group_channels + within;
        count = min(group_channels - within, u32(run));
        exists = pixel < p.pixels;
        if (!exists) return;

        Pixel at(p, p.first + pixel);
        image = at.image, row = at.row, column = at.column;
        i64 plane = i64(group) * taps + tap;
        u32 tap_row = tap, tap_column = peel(tap_row, u32(p.kernel[1]));
        F y = F(row * p.stride[0] - p.padding[0] + tap_row * p.dilation[0]) + load<F>(p.offset, p.offset.at(image, 2 * plane, row, column));
        F x = F(column * p.stride[1] - p.padding[1] + tap_column * p.dilation[1]) + load<F>(p.offset, p.offset.at(image, 2 * plane + 1, row, column));
        scale = p.mask.data ? load<F>(p.mask, p.mask.at(image, plane, row, column)) : F(1);
        bool inside = (for_gradient ? y >= -1 && x >= -1 : y > -1 && x > -1) && y < F(p.size[0]) && x < F(p.size[1]);
        F outside = y == y && x == x ? F(0) : not_a_number<F>();
        top = inside ? int(floor(y)) : 0, left = inside ? int(floor(x)) : 0;
        down = inside ? y - floor(y) : outside, right = inside ? x - floor(x) : outside;
        for (int k = 0; k < 4; k++) reads[k] = inside && u32(top + k / 2) < p.size[0] && u32(left + k % 2) < p.size[1];
    }

    DEVICE F weight(int corner) const { return (corner / 2 ? down : 1 - down) * scale * (corner % 2 ? right : 1 - right); }

    DEVICE F& in_columns(const DeformParams& p, int nth) const {
        return reinterpret_cast<F*>(p.columns)[((channel + nth) * p.kernel[0] * p.kernel[1] + tap) * p.pixels + pixel];
    }

    // The four pixels, for up to four channels from the `nth` on.
    template <class T> DEVICE void read(const DeformParams& p, int nth, F (&values)[4][4]) const {
        for (int k = 0; k < 4; k++) {
            i64 at = p.input.at(image, channel + nth, top + k / 2, left + k % 2);
            if (reads[k]) Access<T>::get_four(p.input, at, p.input.strides[1], count - nth, values[k]);
        }
    }
};

template <class T> DEVICE void deform_columns(const DeformParams& p) {
    typedef typename Access<T>::Real F;
    const Sample<F> sample(p, RUN, false);
    if (!sample.exists) return;
#pragma unroll 1
    for (int nth = 0; nth < sample.count; nth += 4) {
        F values[4][4] = {};
        sample.template read<T>(p, nth, values);
        for (int c = 0; c < 4; c++) {
            F sum = 0;
            for (int k = 0; k < 4; k++) sum = fma(sample.weight(k), values[k][c], sum);
            if (nth + c < sample.count) sample.in_columns(p, nth + c) = sum;
        }
    }
}
FOR_EACH_ACCESS(deform_columns, DeformParams)

// The gradients of offsets and mask, from that of the columns. A thread sums over all channels of its offset group.
template <class T> DEVICE void deform_positions(const DeformParams& p) {
    typedef typename Access<T>::Real F;
    const Sample<F> s(p, p.channels, true);
    if (!s.exists) return;
    F dots[4] = {};
#pragma unroll 1
    for (int nth = 0; nth < s.count; nth += 4) {
        F values[4][4] = {};
        s.template read<T>(p, nth, values);
        for (int c = 0; c < 4; c++) {
            F grad = nth + c < s.count ? s.in_columns(p, nth + c) : F(0);
            for (int k = 0; k < 4; k++) dots[k] = fma(grad, values[k][c], dots[k]);
        }
    }
    F upper = dots[0] * (1 - s.right) + dots[1] * s.right, lower = dots[2] * (1 - s.right) + dots[3] * s.right;
    i64 plane = s.group * p.kernel[0] * p.kernel[1] + s.tap;
    if (p.grad_mask.data) store(p.grad_mask, p.grad_mask.at(s.image, plane, s.row, s.column), upper * (1 - s.down) + lower * s.down);
    if (!p.grad_offset.data) return;
    store(p.grad_offset, p.grad_offset.at(s.image, 2 * plane, s.row, s.column), (lower - upper) * s.scale);
    F across = (dots[1] - dots[0]) * (1 - s.down) + (dots[3] - dots[2]) * s.down;
    store(p.grad_offset, p.grad_offset.at(s.image, 2 * plane + 1, s.row, s.column), across * s.scale);
}
FOR_EACH_ACCESS(deform_positions, DeformParams)

// Integers add up to the same in any order. This scale lets every term of an image meet in one pixel without overflow.
struct FixedPoint {
    double up[2], down[2];  // a power of two in two factors, since it may be too large for one double
    double fine;            // the second word's scale over the first's

    DEVICE explicit FixedPoint(const DeformParams& p) {
        auto bits = [](u64 count) { return 64 - __clzll(count); };
        auto exponent = [&](int nth) { return int(p.largest[nth] >> 52) - 1022; };
        auto power = [](int exponent) { return __longlong_as_double(i64(min(max(exponent, -1022), 1022) + 1023) << 52); };
        int spare = 61 - bits(p.kernel[0] * p.kernel[1] * p.output[0] * p.output[1]);
        int shift = spare - bits(u32(p.filters) / u32(p.groups)) - exponent(0) - exponent(1) - (p.mask.data ? exponent(2) : 0);
        up[0] = power(shift / 2), up[1] = power(shift - shift / 2), down[0] = power(-(shift / 2)), down[1] = power(shift / 2 - shift);
        fine = power(spare);
    }
};

// Adds the gradient of the columns to that of the input.
template <class F> DEVICE void deform_scatter(const DeformParams& p) {
    const Sample<F> sample(p, RUN, false);
    if (!sample.exists) return;
    const i64 area = p.size[0] * p.size[1];
    auto for_each_term = [&](auto add) {
#pragma unroll 1
        for (int nth = 0; nth < sample.count; nth++) {
            F grad = sample.in_columns(p, nth);
            i64 corner = (sample.image * p.channels + sample.channel + nth) * area + sample.top * p.size[1] + sample.left;
            for (int k = 0; k < 4; k++) {
                F term = sample.weight(k) * grad;
                if (sample.reads[k] && term != 0) add(corner + k / 2 * p.size[1] + k % 2, term);
            }
        }
    };
    F* sums = reinterpret_cast<F*>(p.sums);
    if (!p.fixed) return for_each_term([&](i64 at, F term) { atomicAdd(&sums[at], term); });
    const FixedPoint point(p);
    for_each_term([&](i64 at, F term) {
        // Infinities and NaN have no fixed-point form, but they too add up to the same in any order.
        if (!is_finite(term)) return void(atomicAdd(&sums[at], term));
        double scaled = term * point.up[0] * point.up[1], whole = rint(scaled);
        atomicAdd(&p.fixed[at * (sizeof(F) / 4)], u64(i64(whole)));
        if (sizeof(F) == 8) atomicAdd(&p.fixed[2 * at + 1], u64(i64((scaled - whole) * point.fine)));
    });
}
FOR_EACH_REAL(deform_scatter, BLOCK, DeformParams)

// Adds the fixed-point sums to the others.
template <class F> DEVICE void deform_unfix(const DeformParams& p) {
    i64 at = thread_index();
    if (at >= p.images * p.channels * p.size[0] * p.size[1]) return;
    const FixedPoint point(p);
    double scaled = i64(p.fixed[at * (sizeof(F) / 4)]);
    if (sizeof(F) == 8) scaled += i64(p.fixed[2 * at + 1]) / point.fine;
    reinterpret_cast<F*>(p.sums)[at] += F(scaled * point.down[0] * point.down[1]);
}
FOR_EACH_REAL(deform_unfix, BLOCK, DeformParams)

// Calls `move(filter, place in result, element of the matrix)` for this thread's element of the chunk.
template <class F, class Move> DEVICE void with_matrix_element(const DeformParams& p, Move move) {
    i64 at = thread_index(), filter = at;
    if (at >= p.filters * p.pixels) return;
    i64 group_filters = p.filters_are_adjacent ? u32(p.filters) / u32(p.groups) : 1;
    i64 within = peel(filter, group_filters);
    Pixel pixel(p, p.first + peel(filter, p.pixels));
    filter = filter * group_filters + within;
    move(filter, p.result.at(pixel.image, filter, pixel.row, pixel.column), reinterpret_cast<F*>(p.matrix)[at]);
}

template <class F> DEVICE void deform_write(const DeformParams& p) {
    with_matrix_element<F>(p, [&](i64 filter, i64 at, F& sum) {
        store(p.result, at, p.bias.data ? sum + load<F>(p.bias, p.bias.at(filter, 0)) : sum);
    });
}
FOR_EACH_REAL(deform_write, BLOCK, DeformParams)

template <class F> DEVICE void deform_read(const DeformParams& p) {
    with_matrix_element<F>(p, [&](i64, i64 at, F& grad) { grad = load<F>(p.result, at); });
}
FOR_EACH_REAL(deform_read, BLOCK, DeformParams)

// A block for each filter.
KERNEL(BLOCK) deform_bias(const DeformParams p) {
    __shared__ double sums[BLOCK];
    double sum = 0;
#pragma unroll 1
    for (i64 index = threadIdx.x; index < p.images * p.output[0] * p.output[1]; index += BLOCK) {
        Pixel pixel(p, index);
        sum += load<double>(p.result, p.result.at(pixel.image, blockIdx.x, pixel.row, pixel.column));
    }
    sums[threadIdx.x] = sum;
    for (int half = BLOCK / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
    }
    if (threadIdx.x == 0) store(p.grad_bias, p.grad_bias.at(blockIdx.x, 0), sums[0]);
}
