// ProbIoU: `rust_src/geometry/gaussian.rs`, operation for operation. That file explains the method.
#pragma once
#include "rotated.cuh"
#include "series.cuh"

DEVICE double square(double value) { return value * value; }

struct Gaussians {
    double scale, a, b, c, d, u, v, s, t, cos, sin, mismatch[3], product, excess, per_determinant, separation;

    DEVICE Gaussians(const RotatedBox& first, const RotatedBox& second) {
        scale = first.scale_with(second);
        a = first.half_width * scale, b = first.half_height * scale, c = second.half_width * scale, d = second.half_height * scale;
        const double x = (first.x - second.x) * scale, y = (first.y - second.y) * scale;
        u = x * first.cos + y * first.sin, v = y * first.cos - x * first.sin;
        s = x * second.cos + y * second.sin, t = y * second.cos - x * second.sin;
        cos = first.cos * second.cos + first.sin * second.sin, sin = first.sin * second.cos - first.cos * second.sin;
        mismatch[0] = a * b - c * d, mismatch[1] = a * d - b * c, mismatch[2] = a * c - b * d;
        excess = square(mismatch[0]) + square(mismatch[1] * cos) + square(mismatch[2] * sin);
        product = 4 * ((a * b) * (c * d));
        per_determinant = 1 / (product + excess);
        separation = 0.75 * ((square(b * u) + square(a * v)) + (square(d * s) + square(c * t))) * per_determinant;
    }

    DEVICE bool overlap() const { return product > 0 && separation < 80; }

    // Returns the Hellinger distance, and sets `likeness` to exp(-B).
    DEVICE double distance(double& likeness) const {
        double far;
        const double near = decay(separation, far), alike = sqrt(product * per_determinant);
        likeness = alike * near;
        return sqrt(excess * per_determinant / (1 + alike) + alike * far);
    }
};

DEVICE double probiou(const RotatedBox& first, const RotatedBox& second) {
    const Gaussians pair(first, second);
    if (!pair.overlap()) return 0;
    double likeness, distance = pair.distance(likeness);
    return distance < 0.5 ? 1 - distance : likeness / (1 + distance);
}

// Adds `factor` times the derivatives of ProbIoU in the (cx, cy, w, h, degrees) of `own`.
DEVICE void add_probiou_gradient(const RotatedBox& own, const RotatedBox& other, double factor, double (&sums)[5]) {
    const Gaussians p(own, other);
    if (!p.overlap()) return;
    double likeness, distance = p.distance(likeness);
    if (!(distance > 0)) return;
    const double by_distance = -0.5 * likeness / distance * p.per_determinant;
    const double by_offset = 1.5 * by_distance, by_excess = (1 - 2 * p.separation) * by_distance;
    const double by_product = -(p.separation * p.product + 0.5 * p.excess) * by_distance;
    const double parallel = p.mismatch[1] * (p.cos * p.cos), crossed = p.mismatch[2] * (p.sin * p.sin);
    const double u_pull = p.b * p.b * p.u, v_pull = p.a * p.a * p.v, s_pull = p.d * p.d * p.s, t_pull = p.c * p.c * p.t;
    const double wider = by_offset * (p.a * p.v * p.v) + by_excess * (p.mismatch[0] * p.b + parallel * p.d + crossed * p.c);
    const double higher = by_offset * (p.b * p.u * p.u) + by_excess * (p.mismatch[0] * p.a - parallel * p.c - crossed * p.d);
    const double twist = p.cos * p.sin * (square(p.mismatch[2]) - square(p.mismatch[1]));
    sums[0] += factor * (by_offset * ((u_pull * own.cos - v_pull * own.sin) + (s_pull * other.cos - t_pull * other.sin)) * p.scale);
    sums[1] += factor * (by_offset * ((u_pull * own.sin + v_pull * own.cos) + (s_pull * other.sin + t_pull * other.cos)) * p.scale);
    sums[2] += factor * ((wider + by_product / p.a) * 0.5 * p.scale);
    sums[3] += factor * ((higher + by_product / p.b) * 0.5 * p.scale);
    sums[4] += factor * ((by_offset * (u_pull * p.v - v_pull * p.u) + by_excess * twist) * -DEGREE);
}
