// Sums over a team of neighbouring threads.
#pragma once
#include "common.cuh"

// Gives the thread at each `place` of a team of `N` the team's sum of `terms[place]`. At each step a thread hands over
// the half of its terms that its partner keeps. The whole warp must call it, and `N` is a power of two.
template <class F, int N> DEVICE F sum_for_each_member(F (&terms)[N], u32 place) {
#pragma unroll
    for (int half = N / 2; half > 0; half /= 2) {
#pragma unroll
        for (int nth = 0; nth < half; nth++) {
            const F lower = terms[nth], upper = terms[nth + half];
            terms[nth] = (place & half ? upper : lower) + __shfl_xor_sync(~0u, place & half ? lower : upper, half);
        }
    }
    return terms[0];
}
