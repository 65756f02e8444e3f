// Pools a patch of an upright RoI's bins.
//
// A block has one RoI, a patch of its bins and a run of channels. It works out each axis's taps once, in shared memory.
// Then a thread takes one bin of four channels, with neighbouring threads along whichever axis is adjacent in memory.
#pragma once
#include "roi.cuh"

EXPORT constexpr int PATCH = 32;       // bins along each axis
constexpr int CACHED_TAPS = 512;  // for each axis; a patch with more takes them in several rounds

struct Job {
    i64 roi, first_channel, first_bin[2];
    int channels, bins[2];

    DEVICE explicit Job(const RoiParams& p) {
        u32 index = blockIdx.x;
        for (int axis = 1; axis >= 0; axis--) {
            first_bin[axis] = i64(peel(index, u32((p.bins[axis] + PATCH - 1) / PATCH))) * PATCH;
            bins[axis] = int(min(p.bins[axis] - first_bin[axis], i64(PATCH)));
        }
        first_channel = peel(index, (u32(p.channels) - 1) / u32(p.block_channels) + 1) * p.block_channels;
        channels = int(min(p.channels - first_channel, p.block_channels));
        roi = index;
    }

    DEVICE int items() const { return (channels + 3) / 4 * bins[0] * bins[1]; }
};

// One bin of the patch, for `count` channels: at most four.
struct Item {
    int row, column, count;
    i64 channel;

    DEVICE Item(const RoiParams& p, const Job& job, u32 index) {
        bool channels_are_adjacent = p.pooled.strides[1] == 1 && p.parts == 1;
        u32 inner = peel(index, u32(channels_are_adjacent ? (job.channels + 3) / 4 : job.bins[0] * job.bins[1]));
        u32 quad = channels_are_adjacent ? inner : index, bin = channels_are_adjacent ? index : inner;
        column = peel(bin, u32(job.bins[1]));
        row = bin;
        channel = job.first_channel + 4 * quad;
        count = min(4, job.channels - 4 * int(quad));
    }

    DEVICE i64 in(const Tensor& tensor, const Job& job) const {
        return tensor.at(job.roi, channel, job.first_bin[0] + row, job.first_bin[1] + column);
    }
};

template <class F> struct __align__(8) Tap { int pixel; F weight; };

// How many taps each bin has room for, and whether they go sample by sample, which is less if samples are far apart.
struct Taps { int per_bin; bool by_sample; };

DEVICE Taps count_taps(i64 rule, const Axis& axis) {
    double pixels = fmin(ceil(fabs(axis.bin_size) * 1.0001 + 1e-5 * axis.size + 0.01) + 2, double(axis.size));
    bool by_sample = rule == SAMPLED && 2 * axis.samples <= pixels && fabs(axis.bin_size) > axis.samples;
    return {int(by_sample ? 2 * axis.samples : pixels), by_sample};
}

template <class F> DEVICE Tap<F> make_tap(i64 rule, const Axis& axis, Taps taps, i64 bin, int k) {
    if (taps.by_sample) {
        double at = clamped_position(axis, bin, k / 2);
        int pixel = int(at) + k % 2;
        return {pixel, at < 0 ? F(0) : F((1 - fabs(at - pixel)) / axis.samples)};
    }
    Span pixels = span(rule, axis, bin);
    bool is_used = k < pixels.end - pixels.first;
    return {pixels.first + (is_used ? k : 0), is_used ? F(weight(rule, axis, bin, pixels.first + k)) : F(0)};
}

// `finish` stores an item's sums, with the arguments of `Access::set_four`.
template <class T, class Finish> DEVICE void pool_linear(const RoiParams& p, Finish finish) {
    typedef typename Access<T>::Real F;
    __shared__ Roi roi;
    __shared__ Taps taps[2];
    __shared__ Tap<F> cache[2][CACHED_TAPS];
    const Job job(p);
    if (threadIdx.x == 0) {
        roi = read_roi(p, job.roi);
        for (int axis = 0; axis < 2; axis++) taps[axis] = roi.image < 0 ? Taps{0, false} : count_taps(p.rule, roi.axes[axis]);
    }
    __syncthreads();

    // How many of each bin's taps the cache has room for.
    const int down = min(taps[0].per_bin, CACHED_TAPS / job.bins[0]), across = min(taps[1].per_bin, CACHED_TAPS / job.bins[1]);
    const bool all_fit = down == taps[0].per_bin && across == taps[1].per_bin;
    auto fill_cache = [&](int first_down, int first_across) {
        // Half the block for each axis.
        const int axis = threadIdx.x / (BLOCK / 2), room = axis ? across : down;
        __syncthreads();
#pragma unroll 1
        for (int at = threadIdx.x % (BLOCK / 2); at < (axis ? job.bins[1] : job.bins[0]) * room; at += BLOCK / 2) {
            i64 bin = (axis ? job.first_bin[1] : job.first_bin[0]) + at / room;
            int k = (axis ? first_across : first_down) + at % room;
            cache[axis][at] = k < taps[axis].per_bin ? make_tap<F>(p.rule, roi.axes[axis], taps[axis], bin, k) : Tap<F>{0, 0};
        }
        __syncthreads();
    };

    const Tensor map = p.levels[roi.level].map;
#pragma unroll 1
    for (int first = 0; first < job.items(); first += BLOCK) {
        const bool has_item = first + threadIdx.x < job.items();
        const Item item(p, job, first + threadIdx.x);
        const i64 part = p.parts == 1 ? 0 : (job.first_bin[0] + item.row) * p.bins[1] + job.first_bin[1] + item.column;
        const i64 start = map.at(roi.image, item.channel * p.parts + part);
        F nothing = roi.image < 0 ? not_a_number<F>() : F(0), sums[4] = {nothing, nothing, nothing, nothing};
#pragma unroll 1
        for (int first_down = 0; first_down < taps[0].per_bin; first_down += down) {
#pragma unroll 1
            for (int first_across = 0; first_across < taps[1].per_bin; first_across += across) {
                if (first == 0 || !all_fit) fill_cache(first_down, first_across);
#pragma unroll 1
                for (int i = 0; i < down && has_item; i++) {
                    Tap<F> y = cache[0][item.row * down + i];
                    if (y.weight == 0) continue;
                    F line[4] = {};
#pragma unroll 1
                    for (int j = 0; j < across; j++) {
                        Tap<F> x = cache[1][item.column * across + j];
                        if (x.weight == 0) continue;
                        F values[4] = {};
                        Access<T>::get_four(map, start + map.at(0, 0, y.pixel, x.pixel), p.parts * map.strides[1], item.count, values);
                        for (int k = 0; k < 4; k++) line[k] = fma(x.weight, values[k], line[k]);
                    }
                    for (int k = 0; k < 4; k++) sums[k] = fma(y.weight, line[k], sums[k]);
                }
            }
        }
        if (has_item) finish(p.pooled, item.in(p.pooled, job), item.count, sums);
    }
}
