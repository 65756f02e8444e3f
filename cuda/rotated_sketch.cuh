// Rotated boxes in float32, which most cards run 64 times as fast as float64.
//
// Nothing here gives a result. It only tells which pairs need not be worked out in float64, and it errs towards doubt.
#pragma once
#include "rotated.cuh"

struct __align__(16) Bounds {
    float x1, y1, x2, y2;

    // The area that they share. It is not above 0 if they are apart.
    DEVICE float shared_with(const Bounds other) const {
        return fmax(fmin(x2, other.x2) - fmax(x1, other.x1), 0.f) * (fmin(y2, other.y2) - fmax(y1, other.y1));
    }
};

// Boxes whose bounds are apart after this stretch have a ProbIoU of at most `threshold`.
//
// The separation of two Gaussians is at least 3/4 of the squared stretch, and exp(-B) is at most 1 / (1 + B).
// From a separation of 80 on, ProbIoU is 0.
DEVICE float gaussian_stretch(double threshold) {
    if (threshold >= 1) return 0;
    const float level = fmax(float(threshold), 0.f), distance = float(1 - threshold);
    return sqrtf(fmin(distance * distance / (level * (2 - level)), 80.f) * (4.01f / 3));
}

struct __align__(16) Sketch {
    float x, y, half_width, half_height, cos, sin;
    float drift;  // how far rounding moved the centre; infinite if float32 can say nothing of the box

    static DEVICE Sketch of(const RotatedBox& box) {
        Sketch sketch = {float(box.x), float(box.y), float(box.half_width), float(box.half_height), float(box.cos), float(box.sin)};
        sketch.drift = float(fabs(box.x - sketch.x) + fabs(box.y - sketch.y));
        const float shorter = fmin(sketch.half_width, sketch.half_height), longer = fmax(sketch.half_width, sketch.half_height);
        // Within these limits no area leaves the range of float32, and the errors of float64 are too small to matter.
        if (shorter > 1e-12f && shorter > 1e-6f * longer && longer + fabs(sketch.x) + fabs(sketch.y) < 1e12f) return sketch;
        return {0, 0, 0, 0, 0, 0, box.half_width > 0 ? infinity<float>() : 0};
    }

    DEVICE float area() const { return 4 * half_width * half_height; }

    // They hold the box, stretched about its centre, with more room to spare than rounding can take.
    DEVICE Bounds bounds(float stretch) const {
        const float spare = 1e-5f * (half_width + half_height) + 2e-7f * (fabs(x) + fabs(y)) + 2 * drift;
        const float across = stretch * (fabs(cos) * half_width + fabs(sin) * half_height) + spare;
        const float down = stretch * (fabs(sin) * half_width + fabs(cos) * half_height) + spare;
        return {x - across, y - down, x + across, y + down};
    }
};

// Returns whether float32 can tell if the overlap is above the threshold, and if so sets `is_above`.
//
// With u = 2^-24, rounding moves a corner by under 17 u `span`, which changes the shared area by at most that times the
// shorter perimeter. The sweep adds about as much again. `slip` and `doubt` allow four times the total.
DEVICE bool settles(const Sketch& frame, const Sketch& other, i64 metric, float threshold, bool& is_above) {
    const float x = other.x - frame.x, y = other.y - frame.y;
    const float shared = shared_area(frame.half_width, frame.half_height, x * frame.cos + y * frame.sin, y * frame.cos - x * frame.sin,
                                     other.half_width, other.half_height, other.cos * frame.cos + other.sin * frame.sin,
                                     other.sin * frame.cos - other.cos * frame.sin);
    const float sizes[2] = {frame.half_width + frame.half_height, other.half_width + other.half_height};
    const float span = sizes[0] + sizes[1] + fabs(x) + fabs(y), slip = 0x1p-18f * span + 2 * (frame.drift + other.drift);
    const float doubt = 8 * slip * (fmin(sizes[0], sizes[1]) + slip);
    // The shared area is in a union too, so its error counts twice.
    const float excess = shared - threshold * whole_area(metric, shared, frame.area(), other.area());
    is_above = excess > 0;
    return fabs(excess) > 2 * doubt;
}
