// Pools a rotated RoI. The lattice of samples is that of `rust_src/ops/roi/rotated/lattice.rs`.
//
// A block has a share of one RoI's bins and channels. Neighbouring threads have neighbouring channels, unless the
// map's pixels are adjacent instead.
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

DEVICE Lattice make_lattice(const RotatedParams& p, i64 row) {
    double values[6], cos = 1, sin = 0;
    bool is_valid = true;
    for (int k = 0; k < 6; k++) is_valid &= is_finite(values[k] = box_number(p.boxes, p.index_columns, row, k));
    is_valid &= values[0] >= 0 && values[0] < p.images;
    if (is_valid) direction(values[5], cos, sin);
    Lattice lattice = {{values[2] * p.scale - 0.5, values[1] * p.scale - 0.5}};
    lattice.image = is_valid ? i64(values[0]) : -1;
    for (int side = 0; side < 2; side++) {
        double length = values[4 - side], bin_size = length * p.scale / p.bins[side];
        float narrow = float(length) * float(p.scale) / float(p.bins[side]);
        double samples = p.ratio > 0 ? double(p.ratio) : ceil(p.is_double || !is_finite(narrow) ? bin_size : double(narrow));
        double y = (side ? sin : cos) * (bin_size / samples), x = (side ? cos : -sin) * (bin_size / samples);
        double middle = (p.size[0] / 2.0 - 0.5 - lattice.centre[0]) * y + (p.size[1] / 2.0 - 0.5 - lattice.centre[1]) * x;
        double reach = ((p.size[0] + 1) * fabs(y) + (p.size[1] + 1) * fabs(x)) / 2, square = y * y + x * x;
        bool is_limited = fabs(y) + fabs(x) >= 1e-6;
        lattice.samples[side] = samples > 0 && is_finite(samples * p.bins[side]) ? samples : 0;
        lattice.step[side][0] = y, lattice.step[side][1] = x;
        lattice.low[side] = is_limited ? (middle - reach) / square : -infinity<double>();
        lattice.high[side] = is_limited ? (middle + reach) / square : infinity<double>();
    }
    return lattice;
}

// One bin of the block's RoI, for `width` channels.
struct Work {
    i64 roi, channel;
    u32 bin[2];
    bool exists;
    const Lattice* lattice;

    DEVICE Work(const RotatedParams& p, int width, bool channels_first) : roi(blockIdx.x) {
        __shared__ Lattice shared;
        i64 item = peel(roi, p.blocks_per_roi) * BLOCK + threadIdx.x, parts = (p.channels + width - 1) / width, bins = p.bins[0] * p.bins[1];
        if (threadIdx.x == 0) shared = make_lattice(p, roi);
        __syncthreads();
        lattice = &shared, exists = item < parts * bins;
        i64 inner = peel(item, channels_first ? parts : bins), own_bin = channels_first ? item : inner;
        channel = width * (channels_first ? inner : item);
        bin[1] = peel(own_bin, p.bins[1]), bin[0] = own_bin;
    }

    DEVICE i64 in_pooled(const RotatedParams& p) const { return p.pooled.at(roi, channel, bin[0], bin[1]); }

    // The bin's samples along a side that may be on the map: how many, and the first, in steps from the centre.
    DEVICE i64 stretch(const RotatedParams& p, int side, double& first) const {
        double samples = lattice->samples[side], half = samples * p.bins[side] / 2, start = (bin[side] - p.bins[side] / 2.0) * samples;
        first = fmax(floor(lattice->low[side]) - 1.5 + (half - floor(half)), start + 0.5);
        double count = fmin(lattice->high[side] + 2, start + samples + 0.5) - first;
        return i64(fmax(fmin(count, p.ratio > 0 ? samples : 2.0 * (p.size[0] + p.size[1]) + 16), 0.0));
    }

    // Calls `visit(row, column, weight)` for each pixel that a sample gives weight to.
    template <class F, class Visit> DEVICE void for_each_tap(const RotatedParams& p, Visit visit) const {
        double first_row, first_column;
        const i64 rows = stretch(p, 0, first_row), columns = stretch(p, 1, first_column);
        const F share = F(1 / (lattice->samples[0] * lattice->samples[1]));
#pragma unroll 1
        for (i64 row = 0; row < rows; row++) {
            double origin[2];
            for (int axis = 0; axis < 2; axis++) origin[axis] = lattice->centre[axis] + (first_row + row) * lattice->step[0][axis];
#pragma unroll 1
            for (i64 column = 0; column < columns; column++) {
                int low[2];
                F fraction[2];
                bool is_read = true;
                for (int axis = 0; axis < 2; axis++) {
                    double position = (first_column + column) * lattice->step[1][axis] + origin[axis];
                    is_read &= position >= -1 && position <= p.size[axis];
                    position = fmin(fmax(position, 0.0), p.size[axis] - 1.0);
                    low[axis] = int(position), fraction[axis] = F(position - low[axis]);
                }
                for (int k = 0; k < 4 && is_read; k++) {
                    F weight = (k / 2 ? fraction[0] : 1 - fraction[0]) * share * (k % 2 ? fraction[1] : 1 - fraction[1]);
                    if (weight > 0) visit(low[0] + k / 2, low[1] + k % 2, weight);
                }
            }
        }
    }
};

// `finish` stores a bin's sums, with the arguments of `Access::set_four`.
template <class T, class Finish> DEVICE void pool_rotated(const RotatedParams& p, Finish finish) {
    typedef typename Access<T>::Real F;
    const Work work(p, 4, p.map.strides[1] == 1);
    if (!work.exists) return;
    const i64 image = work.lattice->image;
    const int count = int(min(p.channels - work.channel, 4ll));
    // A long sum moves into `totals` now and then, or its rounding errors would add up.
    F sums[4] = {};
    double totals[4] = {};
    u32 taps = 0;
    if (image >= 0) work.for_each_tap<F>(p, [&](int row, int column, F weight) {
        F values[4] = {};
        Access<T>::get_four(p.map, p.map.at(image, work.channel, row, column), p.map.strides[1], count, values);
        for (int c = 0; c < 4; c++) sums[c] = fma(weight, values[c], sums[c]);
        if (++taps % 32 == 0) for (int c = 0; c < 4; c++) totals[c] += sums[c], sums[c] = 0;
    });
    for (int c = 0; c < 4; c++) sums[c] = image < 0 ? not_a_number<F>() : F(totals[c] + sums[c]);
    finish(p.pooled, work.in_pooled(p), count, sums);
}
