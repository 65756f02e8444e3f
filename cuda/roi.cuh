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
    i64 first_tile;     // in RoIAlign's backward: how many tiles the later levels have
};

EXPORT struct RoiParams {
    Tensor boxes, pooled, argmax;
    i64 index_columns;  // of `boxes`: 1, or 0 if all are of image 0
    i64 rois, images, bins[2];
    i64 channels;  // of `pooled`
    i64 parts;     // 1, or the number of bins if each reads channels of its own
    i64 rule, ratio, aligned, is_double;
    i64 block_channels;  // in forward
    i64 level_count;
    Level levels[MOST_LEVELS];
};

// Rounds as a division does, given the divisor's rounded `inverse`, and needs far fewer instructions and registers.
template <class F> DEVICE F divided(F value, F divisor, F inverse) {
    const F estimate = value * inverse;
    return fma(fma(-estimate, divisor, value), inverse, estimate);
}

// An axis that float describes exactly, and that has few samples. Nearly all are such, and most cards are slow at double.
struct __align__(8) FloatAxis {
    float start, bin_size, samples, size;
    float inverse_samples, inverse_bin_size;

    DEVICE bool exists() const { return size > 0; }

    DEVICE float position(float bin, float sample) const {
        return start + bin * bin_size + divided((sample + 0.5f) * bin_size, samples, inverse_samples);
    }

    // The position once it is clamped to the map, or -2 if it is too far out to read anything.
    DEVICE float clamped_position(float bin, float sample) const {
        const float at = position(bin, sample);
        return is_on_map(at, size) ? fminf(fmaxf(at, 0), size - 1) : -2;
    }

    DEVICE float weight(float bin, float pixel) const {
        float sum = 0;
#pragma unroll 1
        for (float sample = 0; sample < samples; sample++) sum += fmaxf(1 - fabsf(clamped_position(bin, sample) - pixel), 0);
        return sum > 0 ? sum * inverse_samples : 0;
    }
};

// One axis of a RoI on its map.
struct Axis {
    FloatAxis narrow;  // zeros, unless it can stand for the rest
    double start, bin_size;
    double samples;  // for each bin; not an integer type, because a vast box has more than any can count
    double inverse_samples, inverse_step;  // the step is from one sample to the next
    int size;
    int is_double;
};

// A RoI with one of its axes. Two threads share the work of reading both.
struct Roi {
    Axis axis;
    int level;
    int image;  // -1 if the image index is bad or a coordinate is not finite
};

// Pixels from `first` up to `end`.
struct Span { int first, end; };

DEVICE double rounded(double value, bool is_double) {
    return is_double || fabs(value) > 3.4028234663852886e38 ? value : double(float(value));
}

// A large integer that float does not hold exactly must not be rounded.
DEVICE bool fits_float(double corner) { return double(float(corner)) == corner; }

DEVICE int clipped(double pixel, int last) { return int(fmin(fmax(pixel, 0.0), double(last))); }

template <class G> DEVICE void place_samples(const RoiParams& p, Axis& axis, double low, double high, double scale, i64 bins) {
    G shift = p.aligned ? G(0.5) : G(0), start = G(low) * G(scale) - shift, side = (G(high) * G(scale) - shift) - start;
    G bin_size = (!p.aligned && side < 1 ? G(1) : side) / G(bins);
    axis.start = start;
    axis.bin_size = bin_size;
    axis.samples = IS_CROP && high <= low ? G(0) : p.ratio > 0 ? G(p.ratio) : fmax(ceil(bin_size), G(0));
}

DEVICE Axis make_axis(const RoiParams& p, double low, double high, double scale, i64 size, i64 bins) {
    Axis axis = {{}, 0, 0, 0, 0, 0, int(size), p.is_double || !fits_float(low) || !fits_float(high)};
    if (p.rule == SAMPLED) {
        // Far beyond the map, float is too coarse to place the few samples that fall on it.
        axis.is_double |= fmax(fabs(low * scale), fabs(high * scale)) > 4.0 * size + 1024.0;
        if (axis.is_double) place_samples<double>(p, axis, low, high, scale, bins);
        else place_samples<float>(p, axis, low, high, scale, bins);
    } else {
        bool wide = axis.is_double;
        auto pixel = [&](double corner) {
            return fmin(fmax(round(rounded(rounded(corner, wide) * rounded(scale, wide), wide)), -4e307), 4e307);
        };
        axis.start = pixel(low);
        axis.bin_size = rounded(rounded(fmax(pixel(high) - axis.start + (p.rule == MAX), 1.0), wide) / bins, wide);
    }
    axis.inverse_samples = 1 / axis.samples, axis.inverse_step = axis.samples / axis.bin_size;
    const bool is_small = max(size, bins) < 1 << 20 && fabs(axis.start) + fabs(axis.bin_size) * bins < 1 << 22;
    if (!axis.is_double && is_small && axis.samples <= 16) {
        const float bin_size = axis.bin_size;
        axis.narrow = {float(axis.start), bin_size, float(axis.samples), float(size), float(axis.inverse_samples), 1 / bin_size};
    }
    return axis;
}

DEVICE Roi read_roi(const RoiParams& p, i64 row, int axis) {
    double values[5] = {};
    bool is_valid = true;
#pragma unroll 1
    for (int k = 0; k < 5; k++) {
        for (int earlier = 0; earlier < 4; earlier++) values[earlier] = values[earlier + 1];
        values[4] = box_number(p.boxes, p.index_columns, row, k);
        is_valid &= is_finite(values[4]);
    }
    is_valid &= is_index(values[0], p.images);
    double area = (float(values[3]) - float(values[1])) * (float(values[4]) - float(values[2]));
    const bool fit = fits_float(values[1]) && fits_float(values[2]) && fits_float(values[3]) && fits_float(values[4]);
    if (p.boxes.dtype == F64 || !fit) area = (values[3] - values[1]) * (values[4] - values[2]);
    Roi roi;
    roi.image = is_valid ? int(values[0]) : -1;
    roi.level = 0;
#pragma unroll 1
    for (int level = 1; level < p.level_count; level++) roi.level += area >= p.levels[level].least_area;
    const Level& level = p.levels[roi.level];
    const double low = axis ? values[1] : values[2], high = axis ? values[3] : values[4];
    roi.axis = make_axis(p, low, high, level.scale, level.size[axis], p.bins[axis]);
    return roi;
}

// Where a sample lies. With `sample` at -0.5 or `samples - 0.5`, that is an edge of the bin.
DEVICE double position(const Axis& axis, i64 bin, double sample) {
    if (axis.is_double) {
        const double spread = (sample + 0.5) * axis.bin_size;
        return axis.start + bin * axis.bin_size + (is_finite(spread) ? divided(spread, axis.samples, axis.inverse_samples) : spread);
    }
    return FloatAxis{float(axis.start), float(axis.bin_size), float(axis.samples), 0, float(axis.inverse_samples)}.position(bin, sample);
}

// The pixels that a bin may read. For whole pixels, it reads them all.
DEVICE Span span(i64 rule, const Axis& axis, i64 bin) {
    if (const FloatAxis narrow = axis.narrow; narrow.exists()) {
        auto clip = [](float pixel, float last) { return int(fminf(fmaxf(pixel, 0), last)); };
        const float nth = int(bin), last = narrow.size - (rule == MEAN);
        if (rule != SAMPLED) {
            return {clip(narrow.start + floorf(nth * narrow.bin_size), last), clip(narrow.start + ceilf((nth + 1) * narrow.bin_size), last)};
        }
        const float a = narrow.position(nth, 0), b = narrow.position(nth, narrow.samples - 1), low = fminf(a, b), high = fmaxf(a, b);
        if (!(narrow.samples > 0 && high >= -1 && low <= last)) return {0, 0};
        return {clip(low, last - 1), clip(floorf(fmaxf(high, 0)) + 2, last)};
    }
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
    return is_on_map<double>(at, axis.size) ? fmin(fmax(at, 0.0), axis.size - 1.0) : -2;
}

// The weight that the samples of `bin` give to `pixel`.
template <class F> DEVICE F weight(const Axis& axis, i64 bin, int pixel) {
    if (const FloatAxis narrow = axis.narrow; narrow.exists()) return narrow.weight(int(bin), pixel);
    double first = 0, count = axis.samples;
    if (count > 4 && is_finite(axis.inverse_step)) {
        // Only the samples within a pixel of this one count. The reach has a margin for rounding.
        double middle = (pixel - (axis.start + bin * axis.bin_size)) * axis.inverse_step;
        double reach = (1.01 + 1e-5 * axis.size) * fabs(axis.inverse_step) + 1;
        first = fmax(floor(middle - reach), 0.0);
        count = fmin(fmin(middle + reach, axis.samples) - first, 2 * reach + 2);
    }
    double sum = 0;
#pragma unroll 1
    for (int k = 0; k < count; k++) sum += fmax(1 - fabs(clamped_position(axis, bin, first + k) - pixel), 0.0);
    return F(sum > 0 ? sum * axis.inverse_samples : 0);
}

// `threadIdx.x`, read anew. Otherwise the compiler holds all that follows from it in registers, from one phase to the next.
DEVICE u32 own_thread() {
    u32 thread;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
    return thread;
}

// Reads `count` of `N` channels that are `step` apart, and leaves the other values alone.
template <class T, int N, class F> DEVICE void get_channels(const Tensor& tensor, i64 at, i64 step, int count, F (&values)[N]) {
    if constexpr (sizeof(F) == 4) {
        const T* channel = &element<T>(tensor, at);
        if (count < N) {
            for (int k = 0; k < N - 1; k++, channel += step) if (k < count) values[k] = *channel;
        } else if (tensor.has_quads) {
            for (int k = 0; k < N; k += 4) Access<T>::get_four(tensor, at + k, 1, 4, values + k);
        } else {
            for (int k = 0; k < N; k++, channel += step) values[k] = *channel;
        }
    } else {
        for (int k = 0; k < N; k++) if (k < count) values[k] = Access<T>::get(tensor, at + k * step);
    }
}

// Writes `count` of `N` neighbouring channels.
template <class T> struct StoreChannels {
    template <int N, class F> DEVICE void operator()(const Tensor& tensor, i64 at, int count, const F (&values)[N]) const {
        if constexpr (sizeof(F) == 4) {
            if (count >= N && !tensor.has_quads) {
                T* channel = &element<T>(tensor, at);
                for (int k = 0; k < N; k++, channel += tensor.strides[1]) *channel = T(values[k]);
                return;
            }
        }
        for (int k = 0; k < N; k += 4) if (k < count) Access<T>::set_four(tensor, at + k * tensor.strides[1], count - k, values + k);
    }
};
