// A gradient that many threads add to: with float atomics, or in fixed point, which adds up the same in any order.
#pragma once
#include "common.cuh"

EXPORT struct Sums {
    char* values;  // of the working type
    u64* fixed;    // null unless the result must repeat. Else the same in fixed point, with two words each for double
    const u64* largest;  // the bits of the largest finite magnitude, as a double, in each of the `factors`
    i64 factors;
    i64 len;
    i64 terms;     // the most that can meet in one element
    i64 products;  // of the factors, that one term sums
};

// The scale that lets all terms meet in one element without overflow.
struct FixedPoint {
    double up[2], down[2];  // a power of two in two factors, since it may be too large for one double
    double fine;            // the second word's scale over the first's

    DEVICE explicit FixedPoint(const Sums& sums) {
        auto bits = [](u64 count) { return 64 - __clzll(count); };
        auto power = [](int exponent) { return __longlong_as_double(i64(min(max(exponent, -1022), 1022) + 1023) << 52); };
        int spare = 61 - bits(sums.terms), shift = spare - bits(sums.products);
        for (int nth = 0; nth < 3; nth++) if (nth < sums.factors) shift -= int(sums.largest[nth] >> 52) - 1022;
        up[0] = power(shift / 2), up[1] = power(shift - shift / 2), down[0] = power(-(shift / 2)), down[1] = power(shift / 2 - shift);
        fine = power(spare);
    }
};

// Calls `for_each_term(add)`, which is to call `add(element, term)`.
template <class F, class Terms> DEVICE void accumulate(const Sums& sums, Terms for_each_term) {
    F* values = reinterpret_cast<F*>(sums.values);
    if (!sums.fixed) return for_each_term([&](i64 at, F term) { if (term != 0) atomicAdd(&values[at], term); });
    const FixedPoint point(sums);
    for_each_term([&](i64 at, F term) {
        if (term == 0) return;
        // Infinities and NaN have no fixed-point form, but they too add up to the same in any order.
        if (!is_finite(term)) return void(atomicAdd(&values[at], term));
        double scaled = term * point.up[0] * point.up[1], whole = rint(scaled);
        atomicAdd(&sums.fixed[at * (sizeof(F) / 4)], u64(i64(whole)));
        if (sizeof(F) == 8) atomicAdd(&sums.fixed[2 * at + 1], u64(i64((scaled - whole) * point.fine)));
    });
}
