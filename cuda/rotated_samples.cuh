// The samples of a rotated RoI, which RoIAlign and crops share. Their lattice is that of `rust_src/ops/roi/lattice.rs`.
//
// Positions are doubles, because on a map of a few hundred pixels float would miss the promised accuracy. Weights and
// sums have the kernel's working type.
#pragma once
#include "rotated.cuh"
#include "sums.cuh"

EXPORT struct RotatedParams {
    Tensor map, boxes, pooled;
    i64 index_columns;  // of `boxes`: 1, or 0 if all are of image 0
    i64 images, channels, size[2], bins[2], ratio, is_double;
    double scale;
    i64 blocks_per_roi, block_bins;
    Sums sums;  // [image][row][column][channel]
};

// Pairs are (y, x), and sides are the RoI's height and then its width.
struct Lattice {
    double centre[2], samples[2], step[2][2];
    double low[2], high[2];  // along each side, the steps from the centre that may be on the map
    i64 image;               // -1 if the image index is bad or a number is not finite
};

EXPORT constexpr int ROTATED_BLOCK_CHANNELS = 128;
constexpr int FEW_SAMPLES = 64;  // of a bin. With more, those that are far from the map are skipped

// What a block works on: a run of one RoI's bins, and a run of its channels.
struct Portion {
    Lattice lattice;
    double sample_weight;
    u32 roi, first_row, first_column, bins, first_channel, channels;
    u32 samples[2];  // of a bin along each side, if it has few. Else zeros

    DEVICE bool has_few_samples() const { return samples[0] != 0; }
};

// Fills in one side of the lattice, from the RoI's six `numbers`, and returns how many samples a bin has along it.
DEVICE double lay_out_side(const RotatedParams& p, const double* numbers, const double (&centre)[2], double degrees, int side, Lattice& lattice) {
    double cos, sin;
    direction(degrees, cos, sin);
    const double length = numbers[4 - side], bins = side ? p.bins[1] : p.bins[0], bin_size = length * p.scale / bins;
    const float narrow = float(length) * float(p.scale) / float(bins);
    const double samples = p.ratio > 0 ? double(p.ratio) : ceil(p.is_double || !is_finite(narrow) ? bin_size : double(narrow));
    const double y = (side ? sin : cos) * (bin_size / samples), x = (side ? cos : -sin) * (bin_size / samples);
    const double middle = (p.size[0] / 2.0 - 0.5 - centre[0]) * y + (p.size[1] / 2.0 - 0.5 - centre[1]) * x;
    const double reach = ((p.size[0] + 1) * fabs(y) + (p.size[1] + 1) * fabs(x)) / 2, square = y * y + x * x;
    const bool is_limited = fabs(y) + fabs(x) >= 1e-6;
    lattice.centre[side] = side ? centre[1] : centre[0];
    lattice.step[side][0] = y, lattice.step[side][1] = x;
    lattice.low[side] = is_limited ? (middle - reach) / square : -infinity<double>();
    lattice.high[side] = is_limited ? (middle + reach) / square : infinity<double>();
    return lattice.samples[side] = samples > 0 && is_finite(samples * bins) && !(IS_CROP && length <= 0) ? samples : 0;
}

// The block waits for this, so a thread reads each of the RoI's numbers, and then a thread takes each side.
DEVICE const Portion& read_portion(const RotatedParams& p) {
    __shared__ Portion portion;
    __shared__ double numbers[6];
    const u32 roi = blockIdx.x / u32(p.blocks_per_roi), side = threadIdx.x;
    if (threadIdx.x < 6) numbers[threadIdx.x] = box_number(p.boxes, p.index_columns, roi, threadIdx.x);
    __syncthreads();
    if (side < 2) {
        bool is_valid = is_index(numbers[0], p.images);
        for (int k = 1; k < 6; k++) is_valid &= is_finite(numbers[k]);
        const double centre[2] = {numbers[2] * p.scale - 0.5, numbers[1] * p.scale - 0.5};
        const double own = lay_out_side(p, numbers, centre, is_valid ? numbers[5] : 0, side, portion.lattice);
        const double samples = own * __shfl_xor_sync(3, own, 1);
        portion.samples[side] = is_valid && samples > 0 && samples <= FEW_SAMPLES ? int(own) : 0;
        if (side == 0) {
            u32 run_of_bins = blockIdx.x - roi * u32(p.blocks_per_roi);
            const u32 first_channel = peel(run_of_bins, (u32(p.channels) - 1) / ROTATED_BLOCK_CHANNELS + 1) * ROTATED_BLOCK_CHANNELS;
            portion.lattice.image = is_valid ? i64(numbers[0]) : -1, portion.sample_weight = 1 / samples;
            u64 first_bin = run_of_bins * p.block_bins;
            portion.first_column = peel(first_bin, u64(p.bins[1])), portion.first_row = first_bin;
            portion.roi = roi, portion.first_channel = first_channel;
            portion.bins = min(p.bins[0] * p.bins[1] - run_of_bins * p.block_bins, p.block_bins);
            portion.channels = min(u32(p.channels) - first_channel, u32(ROTATED_BLOCK_CHANNELS));
        }
    }
    __syncthreads();
    return portion;
}

struct Bin {
    u32 along[2];

    static DEVICE Bin of(const RotatedParams& p, const Portion& portion, u32 nth) {
        u32 rows = portion.first_column + nth;
        const u32 column = peel(rows, u32(p.bins[1]));
        return {{portion.first_row + rows, column}};
    }

    DEVICE i64 in_pooled(const RotatedParams& p, const Portion& portion, u32 channel) const {
        return p.pooled.at(portion.roi, channel, along[0], along[1]);
    }

    // Its first sample along a side, in steps from the RoI's centre.
    DEVICE double first_sample(const RotatedParams& p, const Lattice& lattice, int side) const {
        return (along[side] - p.bins[side] / 2.0) * lattice.samples[side] + 0.5;
    }

    // How many of its samples along a side may be on the map, and the `first` of them.
    DEVICE u32 samples_near_map(const RotatedParams& p, const Portion& portion, int side, double& first) const {
        const Lattice& lattice = portion.lattice;
        first = first_sample(p, lattice, side);
        if (portion.has_few_samples()) return portion.samples[side];
        const double samples = lattice.samples[side], half = samples * p.bins[side] / 2, end = first + samples;
        first = fmax(floor(lattice.low[side]) - 1.5 + (half - floor(half)), first);
        const double count = fmin(lattice.high[side] + 2, end) - first;
        return u32(fmax(fmin(count, p.ratio > 0 ? samples : fmin(2.0 * (p.size[0] + p.size[1]) + 16, 4294967295.0)), 0.0));
    }
};

// The row of samples that is so many steps from the RoI's centre.
struct LatticeRow {
    double middle[2];

    DEVICE LatticeRow(const Lattice& lattice, double steps) {
        for (int axis = 0; axis < 2; axis++) middle[axis] = lattice.centre[axis] + steps * lattice.step[0][axis];
    }
};

// The corners are a pixel, the one to its right, and the two below. One with no weight may be off the map.
template <class F> struct __align__(16) Sample {
    F weights[4];
    i64 offset;  // of the first corner, in a plane of `p.map`

    // At so many steps along a row of the lattice.
    static DEVICE Sample at(const RotatedParams& p, const Portion& portion, const LatticeRow& row, double column) {
        int pixel[2];
        F fraction[2];
        bool is_read = true;
        for (int axis = 0; axis < 2; axis++) {
            const double position = column * portion.lattice.step[1][axis] + row.middle[axis];
            const int whole = int(position), last = int(p.size[axis]) - 1;
            if (u32(whole) < u32(last)) {
                pixel[axis] = whole, fraction[axis] = fmax(F(position - whole), F(0));
                if (IS_CROP) is_read &= position >= -0.5;
            } else {
                pixel[axis] = whole < 0 ? 0 : last, fraction[axis] = 0;
                is_read &= is_on_map<double>(position, p.size[axis]);
            }
        }
        const F share = is_read ? F(portion.sample_weight) : F(0);
        Sample sample;
        sample.offset = p.map.at(0, 0, pixel[0], pixel[1]);
        for (int k = 0; k < 4; k++) sample.weights[k] = (k / 2 ? fraction[0] : 1 - fraction[0]) * share * (k % 2 ? fraction[1] : 1 - fraction[1]);
        return sample;
    }

    DEVICE i64 corner(const RotatedParams& p, int k) const { return offset + (k & 2 ? p.map.strides[2] : 0) + (k & 1 ? p.map.strides[3] : 0); }

    // Adds to `result` its value in `count` of four channels, the first of which has its plane at `start`.
    // Reading all corners `at_once` hides latency, and takes more registers than reading one after another.
    template <class T, bool at_once> DEVICE void add_value(const RotatedParams& p, i64 start, int count, F (&result)[4]) const {
        auto read = [&](int k, F* into) { Access<T>::get_four(p.map, start + corner(p, k), p.map.strides[1], count, into); };
        auto add = [&](F weight, const F* terms) { for (int c = 0; c < 4; c++) result[c] = fma(weight, terms[c], result[c]); };
        if constexpr (at_once) {
            F values[4][4] = {};
            for (int k = 0; k < 4; k++) if (weights[k] > 0) read(k, values[k]);
            for (int k = 0; k < 4; k++) add(weights[k], values[k]);
        } else {
#pragma unroll 1
            for (int left = 0; left < 4; left += 2) {
                for (int k = 0; k < 2; k++) {
                    const F upper = weights[k], lower = weights[2 + k], weight = left ? lower : upper;
                    F pixel[4] = {};
                    if (weight > 0) read(left + k, pixel), add(weight, pixel);
                }
            }
        }
    }
};

// Works out the samples of a bin one by one, and calls `visit` with each.
template <class F, class Visit> DEVICE void for_each_sample(const RotatedParams& p, const Portion& portion, Bin bin, Visit visit) {
    if (portion.lattice.image < 0) return;
    double first_row, first_column;
    const u32 rows = bin.samples_near_map(p, portion, 0, first_row), columns = bin.samples_near_map(p, portion, 1, first_column);
#pragma unroll 1
    for (u32 row = 0; row < rows; row++) {
        const LatticeRow line(portion.lattice, first_row + row);
#pragma unroll 1
        for (u32 column = 0; column < columns; column++) {
            // Reading the lattice again costs less than the registers that would hold it.
            asm volatile("" ::: "memory");
            visit(Sample<F>::at(p, portion, line, first_column + column));
        }
    }
}

// Pools four channels of each bin at a time, with a thread for a bin. It suits few channels, and any number of
// samples, for which it has Kahan's summation. `finish` stores the sums, with the arguments of `Access::set_four`.
template <class T, class Finish> DEVICE void pool_bin_by_bin(const RotatedParams& p, const Portion& portion, Finish finish) {
    typedef typename Access<T>::Real F;
#pragma unroll 1
    for (u32 item = threadIdx.x; item < (portion.channels + 3) / 4 * portion.bins; item += BLOCK) {
        // Neighbouring threads go along whichever axis is adjacent in memory.
        u32 outer = item;
        const u32 inner = peel(outer, p.map.has_quads ? portion.channels / 4 : portion.bins), quad = p.map.has_quads ? inner : outer;
        const Bin bin = Bin::of(p, portion, p.map.has_quads ? outer : inner);
        const u32 channel = portion.first_channel + 4 * quad, count = min(portion.channels - 4 * quad, 4u);
        const i64 start = p.map.at(portion.lattice.image, channel);
        F sums[4], lost[4] = {};
        for (int c = 0; c < 4; c++) sums[c] = portion.lattice.image < 0 ? not_a_number<F>() : F(0);
        for_each_sample<F>(p, portion, bin, [&](const Sample<F>& sample) {
            sample.template add_value<T, false>(p, start, count, lost);
            for (int c = 0; c < 4; c++) {
                const F sum = sums[c] + lost[c];
                lost[c] = is_finite(sum) ? lost[c] - (sum - sums[c]) : F(0), sums[c] = sum;
            }
        });
        finish(p.pooled, bin.in_pooled(p, portion, channel), count, sums);
    }
}
