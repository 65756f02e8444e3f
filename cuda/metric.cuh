// Measures of overlap, as in `rust_src/geometry/metric.rs`.
#pragma once
#include "common.cuh"

EXPORT enum Metric : i64 { IOU, IOS, IOF, GIOU, DIOU, CIOU, PROBIOU };

// What the area that two regions share is divided by.
template <class T> DEVICE T whole_area(i64 metric, T shared, T first, T second) {
    return metric == IOS ? at_most(first, second) : metric == IOF ? first : first + second - shared;
}
