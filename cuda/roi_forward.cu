// Forward of every RoI operator.
//
// A block has one RoI, a patch of its bins and a run of channels. It works out each axis's taps once, in shared memory.
// Then a thread takes one bin of four channels, with neighbouring threads along whichever axis is adjacent in memory.
#include "roi.cuh"

constexpr int PATCH = 32;       // bins along each axis
constexpr int CACHED_TAPS = 512;  // for each axis; a patch with more works them out as it goes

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

    // Calls `pool(row, column, channel, count)` for each bin of the patch and up to four channels.
    template <class Pool> DEVICE void for_each_item(const RoiParams& p, Pool pool) const {
        u32 quads = (channels + 3) / 4, area = bins[0] * bins[1];
#pragma unroll 1
        for (u32 item = threadIdx.x; item < quads * area; item += BLOCK) {
            bool channels_are_adjacent = p.pooled.strides[1] == 1 && p.parts == 1;
            u32 outer = item, inner = peel(outer, channels_are_adjacent ? quads : area);
            u32 quad = channels_are_adjacent ? inner : outer, row = channels_are_adjacent ? outer : inner;
            u32 column = peel(row, u32(bins[1]));
            pool(int(row), int(column), first_channel + 4 * quad, min(4, channels - 4 * int(quad)));
        }
    }
};

template <class F> struct Tap { int pixel; F weight; };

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

template <class T> DEVICE void roi_linear(const RoiParams& p) {
    typedef typename Access<T>::Real F;
    __shared__ Roi roi;
    __shared__ Tap<F> cache[2][CACHED_TAPS];
    const Job job(p);
    if (threadIdx.x == 0) roi = read_roi(p, job.roi);
    __syncthreads();

    const bool is_valid = roi.image >= 0;
    const Taps none = {0, false};
    const Taps down = is_valid ? count_taps(p.rule, roi.axes[0]) : none, across = is_valid ? count_taps(p.rule, roi.axes[1]) : none;
    const bool is_cached = max(i64(down.per_bin) * job.bins[0], i64(across.per_bin) * job.bins[1]) <= CACHED_TAPS;
    if (is_cached) {
        // Half the block for each axis.
        int axis = threadIdx.x / (BLOCK / 2), bins = axis ? job.bins[1] : job.bins[0];
        Taps taps = axis ? across : down;
#pragma unroll 1
        for (int at = threadIdx.x % (BLOCK / 2); at < bins * taps.per_bin; at += BLOCK / 2) {
            i64 bin = (axis ? job.first_bin[1] : job.first_bin[0]) + at / taps.per_bin;
            cache[axis][at] = make_tap<F>(p.rule, roi.axes[axis], taps, bin, at % taps.per_bin);
        }
    }
    __syncthreads();

    const Tensor map = p.levels[roi.level].map;
    const i64 image = roi.image;
    auto pool = [&](auto tap_of) {
        job.for_each_item(p, [&](int row, int column, i64 channel, int count) {
            i64 bin_row = job.first_bin[0] + row, bin_column = job.first_bin[1] + column;
            i64 start = map.at(image, p.parts == 1 ? channel : channel * p.parts + bin_row * p.bins[1] + bin_column);
            F nothing = is_valid ? F(0) : not_a_number<F>(), sums[4] = {nothing, nothing, nothing, nothing};
#pragma unroll 1
            for (int i = 0; i < down.per_bin; i++) {
                Tap<F> y = tap_of(0, down, row, i);
                if (y.weight == 0) continue;
                F line[4] = {};
#pragma unroll 1
                for (int j = 0; j < across.per_bin; j++) {
                    Tap<F> x = tap_of(1, across, column, j);
                    if (x.weight == 0) continue;
                    F values[4] = {};
                    Access<T>::get_four(map, start + map.at(0, 0, y.pixel, x.pixel), p.parts * map.strides[1], count, values);
                    for (int k = 0; k < 4; k++) line[k] = fma(x.weight, values[k], line[k]);
                }
                for (int k = 0; k < 4; k++) sums[k] = fma(y.weight, line[k], sums[k]);
            }
            Access<T>::set_four(p.pooled, p.pooled.at(job.roi, channel, bin_row, bin_column), count, sums);
        });
    };
    if (is_cached) {
        pool([&](int axis, Taps taps, int bin, int k) { return cache[axis][bin * taps.per_bin + k]; });
    } else {
        pool([&](int axis, Taps taps, int bin, int k) { return make_tap<F>(p.rule, roi.axes[axis], taps, job.first_bin[axis] + bin, k); });
    }
}
FOR_EACH_ACCESS(roi_linear, RoiParams)

template <class T> DEVICE void roi_max(const RoiParams& p) {
    typedef typename Access<T>::Real F;
    __shared__ Roi roi;
    __shared__ Span spans[2][PATCH];
    const Job job(p);
    if (threadIdx.x == 0) roi = read_roi(p, job.roi);
    __syncthreads();
    if (threadIdx.x < 2 * PATCH) {
        int axis = threadIdx.x / PATCH, bin = threadIdx.x % PATCH;
        i64 first = axis ? job.first_bin[1] : job.first_bin[0];
        spans[axis][bin] = roi.image < 0 ? Span{0, 0} : span(MAX, roi.axes[axis], first + bin);
    }
    __syncthreads();

    const Level& level = p.levels[0];
    job.for_each_item(p, [&](int row, int column, i64 channel, int count) {
        Span rows = spans[0][row], columns = spans[1][column];
        bool is_empty = rows.first >= rows.end || columns.first >= columns.end;
        F best[4];
        int places[4];
        for (int k = 0; k < 4; k++) {
            best[k] = is_empty && roi.image >= 0 ? F(0) : not_a_number<F>();
            places[k] = is_empty ? -1 : int(rows.first * level.size[1] + columns.first);
        }
#pragma unroll 1
        for (int y = rows.first; y < rows.end; y++) {
#pragma unroll 1
            for (int x = columns.first; x < columns.end; x++) {
                F values[4] = {};
                Access<T>::get_four(level.map, level.map.at(roi.image, channel, y, x), level.map.strides[1], count, values);
                for (int k = 0; k < 4; k++) {
                    // Any number beats the NaN that a bin starts with.
                    if (!(values[k] <= best[k]) && values[k] == values[k]) {
                        best[k] = values[k];
                        places[k] = int(y * level.size[1] + x);
                    }
                }
            }
        }
        i64 bin_row = job.first_bin[0] + row, bin_column = job.first_bin[1] + column;
        Access<T>::set_four(p.pooled, p.pooled.at(job.roi, channel, bin_row, bin_column), count, best);
        if (!p.argmax.data) return;
        for (int k = 0; k < 4; k++) {
            if (k < count) element<int>(p.argmax, p.argmax.at(job.roi, channel + k, bin_row, bin_column)) = places[k];
        }
    });
}
FOR_EACH_ACCESS(roi_max, RoiParams)
