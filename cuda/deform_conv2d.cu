// Deformable convolution, around matrix products that the caller supplies.
//
// Output pixels, numbered through the whole batch, are taken a chunk at a time. Columns are [channel][tap][pixel], and
// a thread works out one tap's position once for a run of channels. Neighbouring threads have neighbouring pixels.
#include "bilinear.cuh"
#include "sums.cuh"

EXPORT constexpr int RUN = 16;  // channels

EXPORT struct DeformParams {
    Tensor input, offset, mask, bias;
    Tensor result;  // the output, or its gradient
    Tensor grad_offset, grad_mask, grad_bias;
    i64 images, channels, size[2], filters, groups, offset_groups, kernel[2], output[2], stride[2], padding[2], dilation[2];
    i64 first, pixels;  // the chunk
    char* columns;
    // The chunk of `result`: [group][pixel][filter] if its filters are adjacent, else [filter][pixel].
    char* matrix;
    i64 filters_are_adjacent;
    Sums sums;  // the input's gradient, as [image][row][column][channel]
};

struct Pixel {
    i64 image, row, column;

    DEVICE Pixel(const DeformParams& p, i64 index) : image(index) {
        column = peel(image, p.output[1]);
        row = peel(image, p.output[0]);
    }
};

// One tap of one pixel, for the channels from `channel` on.
template <class F> struct Sample : Bilinear<F> {
    bool exists;
    u32 pixel, tap, group;
    i64 channel, image, row, column;
    int count;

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
        F factor = p.mask.data ? load<F>(p.mask, p.mask.at(image, plane, row, column)) : F(1);
        this->place(y, x, factor, p.size[0], p.size[1], for_gradient);
    }

    DEVICE F& in_columns(const DeformParams& p, int nth) const {
        return reinterpret_cast<F*>(p.columns)[((channel + nth) * p.kernel[0] * p.kernel[1] + tap) * p.pixels + pixel];
    }

    // The four pixels, for up to four channels from the `nth` on.
    template <class T> DEVICE void read(const DeformParams& p, int nth, F (&values)[4][4]) const {
        for (int k = 0; k < 4; k++) {
            i64 at = p.input.at(image, channel + nth, this->top + k / 2, this->left + k % 2);
            if (this->reads[k]) Access<T>::get_four(p.input, at, p.input.strides[1], count - nth, values[k]);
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
    F of_y, of_x, of_mask;
    s.gradients(dots, of_y, of_x, of_mask);
    i64 plane = s.group * p.kernel[0] * p.kernel[1] + s.tap;
    if (p.grad_mask.data) store(p.grad_mask, p.grad_mask.at(s.image, plane, s.row, s.column), of_mask);
    if (!p.grad_offset.data) return;
    store(p.grad_offset, p.grad_offset.at(s.image, 2 * plane, s.row, s.column), of_y);
    store(p.grad_offset, p.grad_offset.at(s.image, 2 * plane + 1, s.row, s.column), of_x);
}
FOR_EACH_ACCESS(deform_positions, DeformParams)

// Adds the gradient of the columns to that of the input. The block's samples go through shared memory, so that
// neighbouring threads can add to neighbouring channels.
template <class F> DEVICE void deform_scatter(const DeformParams& p) {
    __shared__ F grads[RUN][BLOCK + 1], weights[4][BLOCK];
    __shared__ i64 corners[BLOCK];
    __shared__ u32 reads[BLOCK];
    const Sample<F> sample(p, RUN, false);
    reads[threadIdx.x] = sample.exists ? sample.reads[0] | sample.reads[1] << 1 | sample.reads[2] << 2 | sample.reads[3] << 3 : 0;
    if (sample.exists) {
#pragma unroll 4
        for (int nth = 0; nth < sample.count; nth++) grads[nth][threadIdx.x] = sample.in_columns(p, nth);
        for (int k = 0; k < 4; k++) weights[k][threadIdx.x] = sample.weight(k);
        corners[threadIdx.x] = ((sample.image * p.size[0] + sample.top) * p.size[1] + sample.left) * p.channels + sample.channel;
    }
    __syncthreads();
    accumulate<F>(p.sums, [&](auto add) {
#pragma unroll 1
        for (u32 item = threadIdx.x; item < sample.count * BLOCK; item += BLOCK) {
            u32 pixel = item, nth = peel(pixel, u32(sample.count));
            for (int k = 0; k < 4; k++) {
                if (reads[pixel] >> k & 1) add(corners[pixel] + (k / 2 * p.size[1] + k % 2) * p.channels + nth, weights[k][pixel] * grads[nth][pixel]);
            }
        }
    });
}
FOR_EACH_REAL(deform_scatter, BLOCK, DeformParams)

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
