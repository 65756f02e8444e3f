// Deformable convolution, around matrix products that the caller supplies.
//
// Output pixels, numbered through the whole batch, are taken a chunk at a time. A block has one tap of one offset group
// for a run of those pixels. First a thread works out each sample's position, so that offsets are read along pixels.
// Then a team of lanes takes a sample and goes along its channels, which are adjacent in the input, in its gradient and
// in the columns.
#include "bilinear.cuh"
#include "sums.cuh"

EXPORT constexpr int THREADS = 128;
// What a lane of `deform_columns` loads at once, if the channels allow.
EXPORT constexpr int PIECE_BYTES = 16;
// In `deform_gradients_wide`, a team has 2 to this power of lanes, and each takes so many channels at once.
EXPORT constexpr int WIDE_TEAM_BITS = 4;
EXPORT constexpr int WIDE_DEPTH = 4;

EXPORT struct DeformParams {
    Tensor offset, mask, grad_offset, grad_mask;
    // These two have the type of the products' operands.
    char* input;    // [image][row][column][channel]
    char* columns;  // [group][pixel][tap][channel of the group]
    char* grad_columns;  // of the working type. It may be the same memory as `columns`
    Sums sums;           // the input's gradient, laid out like `input`
    i64 channels, size[2], group_channels, offset_groups, offset_group_channels;
    i64 kernel[2], output[2], stride[2], padding[2], dilation[2];
    i64 corner_steps[4];  // in the input, from the top left corner to each
    i64 first, pixels;  // the chunk
    i64 run;            // the pixels of a block, at most `THREADS`
    i64 team_bits;      // a team is 2 to this power of lanes, within a warp
    i64 has_pieces;     // whether the input is aligned pieces, each within one group and one offset group
};

// A block's share of the chunk, and a thread's place in its team.
struct Share {
    u32 taps, plane, tap, first_pixel, pixels, first_channel, end_channel, lanes, lane, teams, team;

    DEVICE Share(const DeformParams& p, u32 team_bits) {
        taps = u32(p.kernel[0] * p.kernel[1]);
        u32 run = blockIdx.x;
        plane = peel(run, taps * u32(p.offset_groups));
        u32 offset_group = plane;
        tap = peel(offset_group, taps);
        first_pixel = run * u32(p.run), pixels = min(u32(p.run), u32(p.pixels) - first_pixel);
        first_channel = offset_group * u32(p.offset_group_channels), end_channel = first_channel + u32(p.offset_group_channels);
        lanes = 1 << team_bits, lane = threadIdx.x & (lanes - 1);
        teams = THREADS >> team_bits, team = threadIdx.x >> team_bits;
    }

    // Where a channel of the `nth` sample is in the columns.
    DEVICE i64 in_columns(const DeformParams& p, u32 nth, u32 channel) const {
        const u32 width = u32(p.group_channels);
        u32 row = first_pixel + nth;
        if (channel < width) return (u64(row) * taps + tap) * width + channel;
        const u32 within = peel(channel, width);
        return ((u64(channel) * u32(p.pixels) + row) * taps + tap) * width + within;
    }
};

// What a team needs to know of a sample.
template <class F> struct __align__(16) Corners {
    F weights[4];
    i64 top_left;  // in the input
    u32 reads;     // a bit for each corner that is on the map
    u32 adds;      // the same, but none at a position of exactly -1, where a sample has a slope and no value
};

// The sample whose position this thread works out.
template <class F> struct Sample : Bilinear<F> {
    i64 image, row, column;

    DEVICE Corners<F> locate(const DeformParams& p, const Share& share) {
        image = p.first + share.first_pixel + threadIdx.x;
        column = peel(image, p.output[1]), row = peel(image, p.output[0]);
        const i64 plane = share.plane, at = p.offset.at(image, 2 * plane, row, column);
        u32 tap_row = share.tap, tap_column = peel(tap_row, u32(p.kernel[1]));
        F y = F(row * p.stride[0] - p.padding[0] + tap_row * p.dilation[0]) + load<F>(p.offset, at);
        F x = F(column * p.stride[1] - p.padding[1] + tap_column * p.dilation[1]) + load<F>(p.offset, at + p.offset.strides[1]);
        F factor = p.mask.data ? load<F>(p.mask, p.mask.at(image, plane, row, column)) : F(1);
        this->place(y, x, factor, p.size[0], p.size[1], true);

        Corners<F> corners = {};
        for (int k = 0; k < 4; k++) corners.weights[k] = this->weight(k), corners.reads |= this->reads[k] << k;
        corners.top_left = ((image * p.size[0] + this->top) * p.size[1] + this->left) * p.channels;
        corners.adds = y == -1 || x == -1 ? 0 : corners.reads;
        return corners;
    }
};

// Each lane takes `WIDTH` adjacent channels at a time.
template <int WIDTH, class T, class F> DEVICE void fill_columns(const DeformParams& p, const Share& share, const Corners<F>* samples) {
    struct __align__(WIDTH * sizeof(T)) Piece { T values[WIDTH]; };
    const i64 step = i64(share.teams) * share.taps * p.group_channels;
#pragma unroll 1
    for (u32 channel = share.first_channel + WIDTH * share.lane; channel < share.end_channel; channel += WIDTH * share.lanes) {
        const T* input = reinterpret_cast<const T*>(p.input) + channel;
        T* target = reinterpret_cast<T*>(p.columns) + share.in_columns(p, share.team, channel);
#pragma unroll 1
        for (u32 nth = share.team; nth < share.pixels; nth += share.teams, target += step) {
            const Corners<F> sample = samples[nth];
            Piece pieces[4], result;
            for (int k = 0; k < 4; k++) {
                for (int c = 0; c < WIDTH; c++) pieces[k].values[c] = T(0.f);
                if (sample.adds >> k & 1) pieces[k] = *reinterpret_cast<const Piece*>(input + sample.top_left + p.corner_steps[k]);
            }
            for (int c = 0; c < WIDTH; c++) {
                F sum = 0;
                for (int k = 0; k < 4; k++) sum = fma(sample.weights[k], F(pieces[k].values[c]), sum);
                result.values[c] = T(sum);
            }
            *reinterpret_cast<Piece*>(target) = result;
        }
    }
}

template <class T, class F> DEVICE void deform_columns(const DeformParams& p) {
    __shared__ Corners<F> samples[THREADS];
    const Share share(p, p.team_bits);
    if (threadIdx.x < share.pixels) samples[threadIdx.x] = Sample<F>().locate(p, share);
    __syncthreads();
    if (p.has_pieces) fill_columns<PIECE_BYTES / sizeof(T), T>(p, share, samples);
    else fill_columns<1, T>(p, share, samples);
}

// What a team does with one sample's gradient. Each lane adds its products with the corners to `dots`. It takes `DEPTH`
// channels at a time, a team apart, so that the team's atomics fall side by side.
template <int DEPTH, class T, class F, class Add>
DEVICE void spread(const DeformParams& p, const Share& share, u32 nth, const Corners<F>& sample, Add add, F (&dots)[4]) {
    const u32 reads = p.input ? sample.reads : 0, adds = p.sums.values ? sample.adds : 0;
#pragma unroll 1
    for (u32 channel = share.first_channel + share.lane; channel < share.end_channel; channel += DEPTH * share.lanes) {
        const i64 at = share.in_columns(p, nth, channel), top_left = sample.top_left + channel;
        F grads[DEPTH], values[4][DEPTH] = {};
        for (int c = 0; c < DEPTH; c++) grads[c] = (reinterpret_cast<const F*>(p.grad_columns) + at)[c * share.lanes];
        for (int k = 0; k < 4; k++) {
            const T* corner = reinterpret_cast<const T*>(p.input) + top_left + p.corner_steps[k];
            if (reads >> k & 1) for (int c = 0; c < DEPTH; c++) values[k][c] = corner[c * share.lanes];
        }
        for (int k = 0; k < 4; k++) {
            if (!(adds >> k & 1) || sample.weights[k] == 0) continue;
            for (int c = 0; c < DEPTH; c++) add(top_left + p.corner_steps[k] + c * share.lanes, sample.weights[k] * grads[c]);
        }
        for (int c = 0; c < DEPTH; c++) {
            F sum = 0;
            for (int k = 0; k < 4; k++) dots[k] = fma(grads[c], values[k][c], dots[k]), sum = fma(sample.weights[k], values[k][c], sum);
            // With nothing to add, a sample is zero, or NaN if its weights are.
            if (p.columns) (reinterpret_cast<T*>(p.columns) + at)[c * share.lanes] = T(sample.adds ? sum : sample.weights[0] * 0);
        }
    }
}

// All that follows from the gradient of the columns, in one pass: those of the input, the offsets and the mask. The
// columns themselves, which the weight's gradient needs, come from the same reads. What is null is left out.
template <class T, class F, bool IS_WIDE = false> DEVICE void deform_gradients(const DeformParams& p) {
    __shared__ Corners<F> samples[THREADS];
    __shared__ Sample<F> positions[THREADS];  // kept here until the end, which spares registers
    __shared__ F products[4][THREADS];  // of each sample's gradient with each of its corners
    const Share share(p, IS_WIDE ? WIDE_TEAM_BITS : p.team_bits);
    if (threadIdx.x < share.pixels) {
        Sample<F> own;
        samples[threadIdx.x] = own.locate(p, share);
        positions[threadIdx.x] = own;
    }
    __syncthreads();
    const u32 members = ~0u >> (32 - share.lanes) << (threadIdx.x % 32 - share.lane);
    const auto for_each_term = [&](auto add) {
#pragma unroll 1
        for (u32 nth = share.team; nth < share.pixels; nth += share.teams) {
            const Corners<F> sample = samples[nth];
            F dots[4] = {};
            spread<IS_WIDE ? WIDE_DEPTH : 1, T>(p, share, nth, sample, add, dots);
            for (u32 step = share.lanes / 2; step; step /= 2) {
                for (int k = 0; k < 4; k++) dots[k] += __shfl_xor_sync(members, dots[k], step);
            }
            if (share.lane == 0) for (int k = 0; k < 4; k++) products[k][nth] = dots[k];
        }
    };
    if (IS_WIDE) for_each_term([&](i64 at, F term) { atomicAdd(reinterpret_cast<F*>(p.sums.values) + at, term); });
    else accumulate<F>(p.sums, for_each_term);
    __syncthreads();
    if (threadIdx.x >= share.pixels) return;
    const Sample<F>& own = positions[threadIdx.x];
    F dots[4], of_y, of_x, of_mask;
    for (int k = 0; k < 4; k++) dots[k] = products[k][threadIdx.x];
    own.gradients(dots, of_y, of_x, of_mask);
    if (p.grad_mask.data) store(p.grad_mask, p.grad_mask.at(own.image, share.plane, own.row, own.column), of_mask);
    if (!p.grad_offset.data) return;
    const i64 at = p.grad_offset.at(own.image, 2 * i64(share.plane), own.row, own.column);
    store(p.grad_offset, at, of_y);
    store(p.grad_offset, at + p.grad_offset.strides[1], of_x);
}

// The suffixes are those of `FOR_EACH_ACCESS`, and name the type of the products' operands.
#define FOR_EACH_OPERAND(name)                                                        \
    LEAN_KERNEL(THREADS) name##_f32(const DeformParams p) { name<float, float>(p); }   \
    LEAN_KERNEL(THREADS) name##_f16(const DeformParams p) { name<Half, float>(p); }    \
    LEAN_KERNEL(THREADS) name##_bf16(const DeformParams p) { name<Bfloat, float>(p); } \
    KERNEL(THREADS) name##_any(const DeformParams p) { name<double, double>(p); }
FOR_EACH_OPERAND(deform_columns)
FOR_EACH_OPERAND(deform_gradients)

// The usual case: float atomics, and groups of both kinds that are whole multiples of what a team takes at once.
LEAN_KERNEL(THREADS) deform_gradients_wide_f32(const DeformParams p) { deform_gradients<float, float, true>(p); }
LEAN_KERNEL(THREADS) deform_gradients_wide_f16(const DeformParams p) { deform_gradients<Half, float, true>(p); }
LEAN_KERNEL(THREADS) deform_gradients_wide_bf16(const DeformParams p) { deform_gradients<Bfloat, float, true>(p); }
