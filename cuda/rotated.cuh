// Rotated boxes: `rust_src/geometry/rotated.rs`, operation for operation. That file explains the method.
#pragma once
#include "metric.cuh"

constexpr double DEGREE = 3.14159265358979323846 / 180;

template <class F> DEVICE F clamped(F value, F limit) { return at_most(at_least(value, -limit), limit); }

// `degrees` must be finite.
DEVICE void direction(double degrees, double& cosine, double& sine) {
    if (fabs(degrees) > 720) {
        // The remainder by 360, exactly.
        double rest = fabs(degrees), turns = 360;
#pragma unroll 1
        while (turns <= rest / 2) turns *= 2;
#pragma unroll 1
        for (; turns >= 360; turns /= 2) if (rest >= turns) rest -= turns;
        degrees = degrees < 0 ? -rest : rest;
    }
    double quarters = floor(degrees / 90 + 0.5), angle = (90 * quarters - degrees) * DEGREE, square = angle * angle, c = 1, s = 1;
#pragma unroll
    for (int term = 16; term > 0; term -= 2) {
        c = 1 - c * square * (1.0 / (term * (term - 1)));
        s = 1 - s * square * (1.0 / (term * (term + 1)));
    }
    s *= angle;
    int turn = int(quarters) & 3;
    cosine = turn == 0 ? c : turn == 1 ? s : turn == 2 ? -c : -s;
    sine = turn == 0 ? s : turn == 1 ? -c : turn == 2 ? -s : c;
}

struct __align__(16) RotatedBox {
    double x, y, half_width, half_height, cos, sin;

    // From five numbers that are `step` apart.
    static DEVICE RotatedBox read(const Tensor& boxes, i64 at, i64 step) {
        double values[5] = {};
        bool is_valid = true;
        // Each number is shifted in, because five copies of the branches on the dtype would take long to compile.
#pragma unroll 1
        for (int k = 0; k < 5; k++) {
            for (int place = 0; place < 4; place++) values[place] = values[place + 1];
            is_valid &= is_finite(values[4] = load_number(boxes, at + k * step));
        }
        if (!(is_valid && values[2] > 0 && values[3] > 0)) return {};
        RotatedBox box = {values[0], values[1], values[2] / 2, values[3] / 2};
        direction(values[4], box.cos, box.sin);
        return box;
    }

    DEVICE double area() const { return 4 * half_width * half_height; }

    DEVICE bool holds(double point_x, double point_y) const {
        const double right = point_x - x, down = point_y - y;
        return fabs(right * cos + down * sin) <= half_width && fabs(down * cos - right * sin) <= half_height && half_width > 0;
    }

    DEVICE double scale_with(const RotatedBox& other) const {
        double largest = at_least(at_least(half_width, half_height), at_least(other.half_width, other.half_height));
        return __longlong_as_double((0x7fell << 52) - (__double_as_longlong(at_most(largest, 1e300)) & 0x7ffll << 52));
    }

    // A cheap test that fails only for boxes that are apart.
    DEVICE bool is_near(const RotatedBox& other) const {
        double reach = (half_width + half_height + other.half_width + other.half_height) * (1 + 1e-9);
        return fabs(x - other.x) < reach && fabs(y - other.y) < reach;
    }
};

template <class F> DEVICE F swept(F a, F b, const F (&from)[2], const F (&to)[2]) {
    F start = clamped(from[1], b), end = clamped(to[1], b);
    if (start == end) return 0;
    F slope = (to[0] - from[0]) / (to[1] - from[1]);
    F first = from[0] + (start - from[1]) * slope, last = to[0] + (end - to[1]) * slope;
    F low = at_most(first, last), high = at_least(last, first), least = clamped(low, a), most = clamped(high, a);
    F beyond = (at_least(high, a) - at_least(low, a)) - (at_most(high, -a) - at_most(low, -a));
    return (end - start) * (most > least ? ((most - least) * (most + least) * F(0.5) + a * beyond) / (high - low) : least);
}

// What an upright box at the origin, with the half sides `a` and `b`, shares with another.
template <class F> DEVICE F shared_area(F a, F b, F x, F y, F w, F h, F cos, F sin) {
    if (!(fabs(x) < a + (fabs(cos) * w + fabs(sin) * h) && fabs(y) < b + (fabs(sin) * w + fabs(cos) * h) &&
          fabs(x * cos + y * sin) < w + (fabs(cos) * a + fabs(sin) * b) && fabs(y * cos - x * sin) < h + (fabs(sin) * a + fabs(cos) * b))) return 0;
    const F wide[2] = {w * cos, w * sin}, high[2] = {-h * sin, h * cos};
    // From the centre to the ends of an edge. Opposite edges are added first, as on the CPU.
    F from[2] = {wide[0] - high[0], wide[1] - high[1]}, to[2] = {wide[0] + high[0], wide[1] + high[1]}, sums[2] = {};
    // Unrolled, its divisions would take long to compile.
#pragma unroll 1
    for (int edge = 0; edge < 4; edge++) {
        const F sum = sums[0] + swept<F>(a, b, {x + from[0], y + from[1]}, {x + to[0], y + to[1]});
        sums[0] = sums[1], sums[1] = sum;
        for (int axis = 0; axis < 2; axis++) {
            const F next = -from[axis];
            from[axis] = to[axis], to[axis] = next;
        }
    }
    return at_most(sums[0] + sums[1], at_most(4 * a * b, 4 * w * h));
}

struct Pair {
    double a, b, scale;
    RotatedBox moved;

    DEVICE Pair(const RotatedBox& frame, const RotatedBox& other) {
        scale = frame.scale_with(other);
        double x = (other.x - frame.x) * scale, y = (other.y - frame.y) * scale;
        double cos = other.cos * frame.cos + other.sin * frame.sin, sin = other.sin * frame.cos - other.cos * frame.sin;
        moved = {x * frame.cos + y * frame.sin, y * frame.cos - x * frame.sin, other.half_width * scale, other.half_height * scale,
                 sin == 0 ? (cos < 0 ? -1 : 1) : cos, cos == 0 ? (sin < 0 ? -1 : 1) : sin};
        a = frame.half_width * scale, b = frame.half_height * scale;
    }

    DEVICE double intersection() const { return shared_area(a, b, moved.x, moved.y, moved.half_width, moved.half_height, moved.cos, moved.sin); }

    // Returns the length, and adds to `moment`.
    DEVICE double inside(double normal_x, double normal_y, double distance, double half_length, double& moment) const {
        const double middle[2] = {moved.x + normal_x * distance, moved.y + normal_y * distance}, tangent[2] = {-normal_y, normal_x};
        double low = -half_length, high = half_length, share = 1;
        for (int axis = 0; axis < 2; axis++) {
            double limit = axis ? b : a;
            if (tangent[axis] == 0) {
                share *= fabs(middle[axis]) < limit ? 1 : fabs(middle[axis]) == limit ? 0.5 : 0;
            } else {
                double centre = -middle[axis] / tangent[axis], reach = limit / fabs(tangent[axis]);
                low = at_least(low, centre - reach), high = at_most(high, centre + reach);
            }
        }
        if (!(high > low)) return 0;
        moment += (high - low) * share * (high + low) * 0.5;
        return (high - low) * share;
    }
};

// The intersection over `whole_area`.
DEVICE double overlap(const RotatedBox& first, const RotatedBox& second, i64 metric) {
    if (!first.is_near(second)) return 0;
    bool is_swapped = false;
    auto compare = [&](double own, double other) { is_swapped = own < other || (own == other && is_swapped); };
    compare(first.x, second.x), compare(first.y, second.y), compare(first.half_width, second.half_width);
    compare(first.half_height, second.half_height), compare(first.cos, second.cos), compare(first.sin, second.sin);
    RotatedBox frame = first, other = second;
    if (is_swapped) frame = second, other = first;
    const Pair pair(frame, other);
    const double shared = pair.intersection(), areas[2] = {4 * pair.a * pair.b, pair.moved.area()};
    return shared > 0 ? shared / whole_area(metric, shared, is_swapped ? areas[1] : areas[0], is_swapped ? areas[0] : areas[1]) : 0;
}

// Adds `factor` times the derivatives of `overlap` in the (cx, cy, w, h, degrees) of `own`.
DEVICE void add_overlap_gradient(const RotatedBox& own, const RotatedBox& other, i64 metric, bool is_swapped, double factor, double (&sums)[5]) {
    const Pair pair(other, own);
    const double shared = pair.intersection(), own_area = pair.moved.area(), other_area = 4 * pair.a * pair.b;
    if (!(shared > 0)) return;
    const double w = pair.moved.half_width, h = pair.moved.half_height, cos = pair.moved.cos, sin = pair.moved.sin;
    double moment = 0;
    double right = pair.inside(cos, sin, w, h, moment), left = pair.inside(-cos, -sin, w, h, moment);
    double below = pair.inside(-sin, cos, h, w, moment), above = pair.inside(sin, -cos, h, w, moment);
    const double whole = whole_area(metric, shared, is_swapped ? other_area : own_area, is_swapped ? own_area : other_area), per_square = 1 / (whole * whole);
    const double by_shared = (metric == IOU ? own_area + other_area : whole) * per_square;
    const double by_area = shared * per_square * share_of_whole(metric, own_area, other_area, is_swapped);
    double along = (right - left) * by_shared * pair.scale, across = (below - above) * by_shared * pair.scale;
    sums[0] += factor * (along * own.cos - across * own.sin);
    sums[1] += factor * (along * own.sin + across * own.cos);
    sums[2] += factor * (((right + left) * 0.5 * by_shared - 2 * h * by_area) * pair.scale);
    sums[3] += factor * (((below + above) * 0.5 * by_shared - 2 * w * by_area) * pair.scale);
    sums[4] += factor * (moment * by_shared * DEGREE);
}
