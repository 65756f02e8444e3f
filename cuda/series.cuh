// Elementary functions: `rust_src/series.rs`, operation for operation.
#pragma once
#include "common.cuh"

constexpr double PI = 3.14159265358979323846, LN_2 = 0.6931471805599453;

// Returns exp(-value), and sets `rest_of_one` to 1 less that.
DEVICE double decay(double value, double& rest_of_one) {
    constexpr double ROUNDER = 3ll << 51;
    const double halvings = value * 1.4426950408889634 + ROUNDER, rest = (halvings - ROUNDER) * LN_2 - value;
    const double scale = __longlong_as_double((1023 - u64(__double_as_longlong(halvings))) << 52);
    double series = 1;
#pragma unroll
    for (int term = 12; term > 1; term--) series = 1 + series * (rest * (1.0 / term));
    const double change = scale * (series * rest);
    rest_of_one = (1 - scale) - change;
    return scale + change;
}

DEVICE double exponential(double value) {
    double unused;
    return value < -708 ? 0 : value > 708 ? infinity<double>() : decay(-value, unused);
}

DEVICE double logarithm(double value) {
    if (!(value >= 2.2250738585072014e-308 && value < infinity<double>()))
        return value < 0 ? not_a_number<double>() : value < 1 ? -infinity<double>() : value;
    constexpr i64 ONE = 0x3ff0000000000000, ROOT_OF_A_HALF = 0x3fe6a09e667f3bcd;
    const u64 bits = __double_as_longlong(value), exponent = (bits + (ONE - ROOT_OF_A_HALF)) >> 52;
    const double factor = __longlong_as_double(bits - (exponent << 52) + ONE), tangent = (factor - 1) / (factor + 1);
    double series = 0;
#pragma unroll
    for (int term = 9; term >= 0; term--) series = 2.0 / (2 * term + 1) + series * (tangent * tangent);
    return (int(exponent) - 1023) * LN_2 + series * tangent;
}

// atan(width / height), or 0 for a point.
template <class F> DEVICE F diagonal_angle(F width, F height) {
    const F across = fabs(width), down = fabs(height), shorter = at_most(across, down), longer = at_least(across, down);
    if (!(longer > 0)) return 0;
    const bool is_diagonal = shorter > longer * F(1.4142135623730951 - 1);
    const F tangent = (is_diagonal ? shorter - longer : shorter) / (is_diagonal ? shorter + longer : longer);
    F series = 0;
#pragma unroll
    for (int term = sizeof(F) == 8 ? 19 : 8; term >= 0; term--) series = F(1.0 / (2 * term + 1)) - series * (tangent * tangent);
    const F least = series * tangent + (is_diagonal ? F(PI / 4) : F(0)), angle = across > down ? F(PI / 2) - least : least;
    return (width < 0) == (height < 0) ? angle : -angle;
}
