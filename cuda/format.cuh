// The formats of upright boxes, as in `rust_src/geometry/format.rs`.
#pragma once
#include "common.cuh"

EXPORT enum Format : i64 { XYXY, XYWH, CXCYWH };

// Turns the four numbers of a box into its corners.
template <class F> DEVICE void to_corners(i64 format, F (&box)[4]) {
    for (int axis = 0; axis < 2; axis++) {
        const F place = box[axis], side = box[axis + 2];
        if (format == XYWH) box[axis + 2] = place + side;
        if (format == CXCYWH) box[axis] = place - F(0.5) * side, box[axis + 2] = place + F(0.5) * side;
    }
}

// Turns the gradient of a box's corners into that of its four numbers.
template <class F> DEVICE void gradient_from_corners(i64 format, F (&gradient)[4]) {
    for (int axis = 0; axis < 2; axis++) {
        const F low = gradient[axis], high = gradient[axis + 2];
        if (format != XYXY) gradient[axis] = low + high;
        if (format == CXCYWH) gradient[axis + 2] = F(0.5) * (high - low);
    }
}
