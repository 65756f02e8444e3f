// Measures of overlap, as in `rust_src/geometry/metric.rs`.
#pragma once
#include "common.cuh"

EXPORT enum Metric : i64 { IOU, IOS, IOF, GIOU, DIOU, CIOU, PROBIOU };

// What the area that two regions share is divided by.
template <class T> DEVICE T whole_area(i64 metric, T shared, T first, T second) {
    return metric == IOS ? at_most(first, second) : metric == IOF ? first : first + second - shared;
}

// 1 if `value` is above `limit`, 0 if it is below, and a half if they are equal.
template <class F> DEVICE F step(F value, F limit) { return value > limit ? 1 : limit > value ? 0 : F(0.5); }

// The derivative of `whole_area` in the area of `own`, which is the second region if they are swapped.
template <class F> DEVICE F share_of_whole(i64 metric, F own, F other, bool is_swapped) {
    return metric == IOS ? step(other, own) : metric == IOF && is_swapped ? 0 : 1;
}
