// The formats of upright boxes, as in `rust_src/geometry/format.rs`.
#pragma once
#include "common.cuh"

EXPORT enum Format : i64 { XYXY, XYWH, CXCYWH };

// The four numbers of a box, which are `step` apart.
template <class F> DEVICE void read_numbers(const Tensor& boxes, i64 at, i64 step, F (&box)[4]) {
    if (boxes.dtype == F32 && step == 1 && u64(&element<float>(boxes, at)) % 16 == 0) {
        const float4 all = *reinterpret_cast<const float4*>(&element<float>(boxes, at));
        box[0] = all.x, box[1] = all.y, box[2] = all.z, box[3] = all.w;
        return;
    }
    // One copy of the code for every dtype, as it is long.
#pragma unroll 1
    for (int k = 0; k < 4; k++) box[0] = box[1], box[1] = box[2], box[2] = box[3], box[3] = F(load_number(boxes, at + k * step));
}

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
