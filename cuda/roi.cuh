// The geometry of the RoI operators. It rounds as `rust_src/ops/roi/bins.rs` does.
#pragma once
#include "common.cuh"

EXPORT constexpr int MOST_LEVELS = 16;

EXPORT enum Rule : i64 { SAMPLED, MEAN, MAX };

EXPORT struct Level {
    Tensor map;  // the features, or their gradient
    i64 size[2];
    double scale;
    double least_area;  // of a box that is pooled from this level or a later one
    i64 first_tile;     // in backward: how many tiles the earlier levels have
};

EXPORT struct RoiParams {
    Tensor boxes, pooled, argmax;
    i64 index_columns;  // of `boxes`: 1, or 0 if all are of image 0
    i64 rois, images, bins[2];
    i64 channels;  // of `pooled`
    i64 parts;     // 1, or the number of bins if each reads channels of its own
    i64 rule, ratio, aligned, is_double;
    i64 block_channels;  // in forward
    char* records;       // in backward: a `Window` for each RoI, then a `Roi` for each
    i64 level_count;
    Level levels[MOST_LEVELS];
};

// One axis of a RoI on its map.
struct Axis {
    double start, bin_size;
    double samples;  // for each bin; not an integer type, because a vast box has more than any can count
    int size;
    int is_double;
};

struct Roi {
    Axis axes[2];
    int level;
    int image;  // -1 if the image index is bad or a coordinate is not finite
};

// Pixels from `first` up to `end`.
struct Span { int first, end; };

DEVICE double rounded(double value, bool is_double) {
    return is_double || fabs(value) > 3.4028234663852886e38 ? value : double(float(value));
}

// An integer corner may not, and must then not be rounded to it.
DEVICE bool fits_float(double corner) { return double(float(corner)) == corner; }

DEVICE int clipped(double pixel, int last) { return int(fmin(fmax(pixel, 0.0), double(last))); }

template <class G> DEVICE void place_samples(const RoiParams& p, Axis& axis, double low, double high, double scale, i64 bins) {
    G shift = p.aligned ? G(0.5) : G(0), start = G(low) * G(scale) - shift, side = (G(high) * G(scale) - shift) - start;
    G bin_size = (!p.aligned && side < 1 ? G(1) : side) / G(bins);
    axis.start = start;
    axis.bin_size = bin_size;
    axis.samples = p.ratio > 0 ? G(p.ratio) : fmax(ceil(bin_size), G(0));
}

DEVICE Axis make_axis(const RoiParams& p, double low, double high, double scale, i64 size, i64 bins) {
    Axis axis = {0, 0, 0, int(size), p.is_double || !fits_float(low) || !fits_float(high)};
    if (p.rule == SAMPLED) {
        // Far beyond the map, float is too coarse to place the few samples that fall on it.
        axis.is_double |= fmax(fabs(low * scale), fabs(high * scale)) > 4.0 * size + 1024.0;
        if (axis.is_double) place_samples<double>(p, axis, low, high, scale, bins);
        else place_samples<float>(p, axis, low, high, scale, bins);
        return axis;
    }
    bool wide = axis.is_double;
    auto pixel = [&](double corner) {
        return fmin(fmax(round(rounded(rounded(corner, wide) * rounded(scale, wide), wide)), -4e307), 4e307);
    };
    axis.start = pixel(low);
    axis.bin_size = rounded(rounded(fmax(pixel(high) - axis.start + (p.rule == MAX), 1.0), wide) / bins, wide);
    return axis;
}

DEVICE Roi read_roi(const RoiParams& p, i64 row) {
    double values[5];
    bool is_valid = true;
    for (int k = 0; k < 5; k++) {
        values[k] = box_number(p.boxes, p.index_columns, row, k);
        is_valid &= is_finite(values[k]);
    }
    is_valid &= values[0] >= 0 && values[0] < p.images;
    double area = (float(values[3]) - float(values[1])) * (float(values[4]) - float(values[2]));
    const bool fit = fits_float(values[1]) && fits_float(values[2]) && fits_float(values[3]) && fits_float(values[4]);
    if (p.boxes.dtype == F64 || !fit) area = (values[3] - values[1]) * (values[4] - values[2]);
    Roi roi;
    roi.image = is_valid ? int(values[0]) : -1;
    roi.level = 0;
#pragma unroll 1
    for (int level = 1; level < p.level_count; level++) roi.level += area >= p.levels[level].least_area;
    const Level& level = p.levels[roi.level];
    roi.axes[0] = make_axis(p, values[2], values[4], level.scale, level.size[0], p.bins[0]);
    roi.axes[1] = make_axis(p, values[1], values[3], level.scale, level.size[1], p.bins[1]);
    return roi;
}

// Where a sample lies. With `sample` at -0.5 or `samples - 0.5`, that is an edge of the bin.
DEVICE double position(const Axis& axis, i64 bin, double sample) {
    if (axis.is_double) return axis.start + bin * axis.bin_size + (sample + 0.5) * axis.bin_size / axis.samples;
    float start = axis.start, bin_size = axis.bin_size;
    return start + float(bin) * bin_size + (float(sample) + 0.5f) * bin_size / float(axis.samples);
}

// The pixels that a bin may read. For whole pixels, it reads them all.
DEVICE Span span(i64 rule, const Axis& axis, i64 bin) {
    if (rule == SAMPLED) {
        double a = position(axis, bin, 0), b = position(axis, bin, axis.samples - 1);
        double low = fmin(a, b), high = fmax(a, b);
        if (!(axis.samples > 0 && high >= -1 && low <= axis.size)) return {0, 0};
        return {clipped(low, axis.size - 1), clipped(fmax(high, 0.0) + 2, axis.size)};
    }
    int last = axis.size - (rule == MEAN);
    return {clipped(axis.start + floor(rounded(bin * axis.bin_size, axis.is_double)), last),
            clipped(axis.start + ceil(rounded((bin + 1) * axis.bin_size, axis.is_double)), last)};
}

// A sample's position once it is clamped to the map, or -2 if it is too far out to read anything.
DEVICE double clamped_position(const Axis& axis, i64 bin, double sample) {
    double at = position(axis, bin, sample);
    return at >= -1 && at <= axis.size ? fmin(fmax(at, 0.0), axis.size - 1.0) : -2;
}

// The weight of `pixel` in `bin`. Under `MAX` it only says whether the pixel is in the bin.
DEVICE double weight(i64 rule, const Axis& axis, i64 bin, int pixel) {
    if (rule != SAMPLED) {
        Span pixels = span(rule, axis, bin);
        return pixel >= pixels.first && pixel < pixels.end ? 1.0 / (pixels.end - pixels.first) : 0;
    }
    double first = 0, count = axis.samples;
    if (count > 4 && axis.bin_size != 0) {
        // Only the samples within a pixel of this one count. The reach has a margin for rounding.
        double step = axis.bin_size / axis.samples, middle = (pixel - (axis.start + bin * axis.bin_size)) / step;
        double reach = (1.01 + 1e-5 * axis.size) / fabs(step) + 1;
        first = fmax(floor(middle - reach), 0.0);
        count = fmin(fmin(middle + reach, axis.samples) - first, 2 * reach + 2);
    }
    double sum = 0;
#pragma unroll 1
    for (int k = 0; k < count; k++) sum += fmax(1 - fabs(clamped_position(axis, bin, first + k) - pixel), 0.0);
    return sum > 0 ? sum / axis.samples : 0;
}
