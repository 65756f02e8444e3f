// Pools a patch of an upright RoI's bins.
//
// A block has one RoI, a patch of its bins and a run of channels. It works out each axis's taps once, in shared memory.
// Then a thread takes one bin of `WIDTH` channels, with neighbouring threads along whichever axis is adjacent in memory.
// A block has any multiple of 64 threads up to `BLOCK`.
#pragma once
#include "roi.cuh"

EXPORT constexpr int PATCH = 32;         // bins along each axis
EXPORT constexpr int ITEM_CHANNELS = 8;  // the `WIDTH` for features
constexpr int CACHED_TAPS = 256;         // for each axis; a patch with more takes them in several rounds

// What a block is to do. Its first two threads write this, one axis each.
struct Job {
    Axis axes[2];
    int level, image;
    u32 roi, first_channel;
    i64 first_bin[2];
    int channels, bins[2];

    DEVICE void set(const RoiParams& p, int axis) {
        u32 index = blockIdx.x;
        const u32 column = peel(index, u32((p.bins[1] + PATCH - 1) / PATCH)), row = peel(index, u32((p.bins[0] + PATCH - 1) / PATCH));
        const u32 channel = peel(index, (u32(p.channels) - 1) / u32(p.block_channels) + 1) * p.block_channels;
        first_bin[axis] = i64(axis ? column : row) * PATCH;
        bins[axis] = int(min(p.bins[axis] - first_bin[axis], i64(PATCH)));
        const Roi own = read_roi(p, index, axis);
        axes[axis] = own.axis;
        if (axis) return;
        level = own.level, image = own.image, roi = index;
        first_channel = channel, channels = int(min(p.channels - channel, p.block_channels));
    }

    DEVICE int items(int width) const { return u32(channels + width - 1) / width * bins[0] * bins[1]; }
};

// One bin of the patch, for `count` channels: at most `WIDTH`, and none past the job's last item.
template <int WIDTH> struct __align__(16) Item {
    int row, column, count;
    u32 channel;

    Item() = default;
    DEVICE Item(const RoiParams& p, const Job& job, u32 index) {
        const bool exists = index < job.items(WIDTH);
        bool channels_are_adjacent = p.pooled.strides[1] == 1 && p.parts == 1;
        u32 inner = peel(index, channels_are_adjacent ? u32(job.channels + WIDTH - 1) / WIDTH : job.bins[0] * job.bins[1]);
        u32 group = channels_are_adjacent ? inner : index, bin = channels_are_adjacent ? index : inner;
        column = peel(bin, u32(job.bins[1]));
        row = bin;
        channel = job.first_channel + WIDTH * group;
        count = exists ? min(WIDTH, job.channels - WIDTH * int(group)) : 0;
    }

    DEVICE i64 in(const Tensor& tensor, const Job& job) const {
        return tensor.at(job.roi, channel, job.first_bin[0] + row, job.first_bin[1] + column);
    }
};

// A row or a column of the map, by its offset.
template <class F> struct Tap { i64 offset; F weight; };

// How many taps each bin has room for, and whether they go sample by sample, which is less if samples are far apart.
struct Taps { int per_bin; bool by_sample; };

DEVICE Taps count_taps(i64 rule, const Axis& axis) {
    const double side = fabs(axis.bin_size) * 1.0001 + 1e-5 * axis.size + 0.01;
    const double pixels = fmin(ceil(side) + (rule == SAMPLED ? 2 : 1), double(axis.size));
    bool by_sample = rule == SAMPLED && 2 * axis.samples <= pixels && fabs(axis.bin_size) > axis.samples;
    return {int(by_sample ? 2 * axis.samples : pixels), by_sample};
}

template <class F> DEVICE Tap<F> make_tap(i64 rule, const Axis& axis, Taps taps, i64 bin, int k, i64 stride) {
    auto of_sample = [&](auto at, auto share) {
        const int pixel = int(at) + k % 2;
        return Tap<F>{pixel * stride, at < 0 ? F(0) : F((1 - fabs(at - pixel)) * share)};
    };
    if (taps.by_sample && axis.narrow.exists()) return of_sample(axis.narrow.clamped_position(int(bin), k / 2), axis.narrow.inverse_samples);
    if (taps.by_sample) return of_sample(clamped_position(axis, bin, k / 2), axis.inverse_samples);
    const Span pixels = span(rule, axis, bin);
    if (k >= pixels.end - pixels.first) return {0, 0};
    return {(pixels.first + k) * stride, rule == SAMPLED ? weight<F>(axis, bin, pixels.first + k) : 1 / F(pixels.end - pixels.first)};
}

// `finish` stores an item's sums, with the arguments of `StoreChannels`.
template <class T, int WIDTH, class Finish> DEVICE void pool_linear(const RoiParams& p, Finish finish) {
    typedef typename Access<T>::Real F;
    __shared__ Job job;
    __shared__ Taps taps[2];
    __shared__ int room[2];  // how many of each bin's taps the cache holds
    __shared__ Tap<F> cache[2][CACHED_TAPS];
    __shared__ Item<WIDTH> items[BLOCK];  // one for each thread, because filling the cache leaves no registers for it
    if (const int axis = threadIdx.x; axis < 2) job.set(p, axis);
    __syncthreads();
    if (const int axis = threadIdx.x; axis < 2) {
        taps[axis] = job.image < 0 ? Taps{0, false} : count_taps(p.rule, job.axes[axis]);
        room[axis] = min(taps[axis].per_bin, CACHED_TAPS / job.bins[axis]);
    }
    __syncthreads();

    const Tensor& map = p.levels[job.level].map;
    auto all_fit = [&] { return room[0] == taps[0].per_bin && room[1] == taps[1].per_bin; };
    auto fill_cache = [&](int first_down, int first_across) {
        // Half the block for each axis.
        const u32 thread = own_thread(), half = blockDim.x / 2, axis = thread >= half;
        __syncthreads();
#pragma unroll 1
        for (int at = thread - axis * half; at < job.bins[axis] * room[axis]; at += half) {
            const i64 bin = job.first_bin[axis] + at / room[axis];
            const int k = (axis ? first_across : first_down) + at % room[axis];
            cache[axis][at] = k < taps[axis].per_bin ? make_tap<F>(p.rule, job.axes[axis], taps[axis], bin, k, map.strides[2 + axis]) : Tap<F>{0, 0};
        }
        __syncthreads();
    };
    auto add_taps = [&](const Item<WIDTH> item, F* sums) {
        const i64 part = p.parts == 1 ? 0 : (job.first_bin[0] + item.row) * p.bins[1] + job.first_bin[1] + item.column;
        const Tensor source = map;
        const i64 start = source.at(job.image, item.channel * p.parts + part), step = p.parts * source.strides[1];
#pragma unroll 1
        for (int i = item.row * room[0], end = i + room[0]; i < end; i++) {
            const Tap<F> y = cache[0][i];
            if (y.weight == 0) continue;
            F line[WIDTH] = {}, values[WIDTH] = {};
#pragma unroll 1
            for (int j = item.column * room[1], end = j + room[1]; j < end; j++) {
                const Tap<F> x = cache[1][j];
                if (x.weight == 0) continue;
                get_channels<T>(source, start + y.offset + x.offset, step, item.count, values);
                for (int k = 0; k < WIDTH; k++) line[k] = fma(x.weight, values[k], line[k]);
            }
            for (int k = 0; k < WIDTH; k++) sums[k] = fma(y.weight, line[k], sums[k]);
        }
    };

#pragma unroll 1
    for (int first = 0; first < job.items(WIDTH); first += blockDim.x) {
        const Item<WIDTH>& item = items[threadIdx.x] = Item<WIDTH>(p, job, first + threadIdx.x);
        F sums[WIDTH];
        for (int k = 0; k < WIDTH; k++) sums[k] = job.image < 0 ? not_a_number<F>() : F(0);
#pragma unroll 1
        for (int first_down = 0; first_down < taps[0].per_bin; first_down += room[0]) {
#pragma unroll 1
            for (int first_across = 0; first_across < taps[1].per_bin; first_across += room[1]) {
                if (first == 0 || !all_fit()) fill_cache(first_down, first_across);
                if (item.count > 0) add_taps(item, sums);
            }
        }
        if (item.count > 0) finish(p.pooled, item.in(p.pooled, job), item.count, sums);
    }
}
