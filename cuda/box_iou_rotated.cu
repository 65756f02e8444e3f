// Rotated IoU. A gradient is that of the first set of boxes.
#include "rotated.cuh"

EXPORT constexpr int TEAM = 32;

EXPORT struct IouParams {
    Tensor boxes[2];  // [image][box][5]
    Tensor iou;       // or its gradient: [image][first][second], or [image][box] if aligned
    Tensor gradient;
    i64 images, counts[2], aligned;
    RotatedBox* prepared;  // for each image, its first set and then its second

    DEVICE RotatedBox box(i64 image, int set, i64 row) const { return prepared[image * (counts[0] + counts[1]) + set * counts[0] + row]; }
};

KERNEL(BLOCK) iou_prepare(const IouParams p) {
    i64 image = thread_index(), row = peel(image, p.counts[0] + p.counts[1]);
    if (image >= p.images) return;
    const Tensor boxes = row < p.counts[0] ? p.boxes[0] : p.boxes[1];
    p.prepared[thread_index()] = RotatedBox::read(boxes, boxes.at(image, row < p.counts[0] ? row : row - p.counts[0]), boxes.strides[2]);
}

KERNEL(BLOCK) iou_forward(const IouParams p) {
    i64 image = thread_index(), column = p.aligned ? 0 : peel(image, p.counts[1]), row = peel(image, p.counts[0]);
    if (image < p.images) store(p.iou, p.iou.at(image, row, column), iou(p.box(image, 0, row), p.box(image, 1, p.aligned ? row : column)));
}

// A team of threads shares out each box's partners, and adds up its sums in a fixed order.
KERNEL(BLOCK) iou_backward(const IouParams p) {
    __shared__ double shares[5][BLOCK];
    const int team = p.aligned ? 1 : TEAM;
    i64 image = thread_index(), member = peel(image, i64(team)), row = peel(image, p.counts[0]);
    double sums[5] = {};
    if (image < p.images) {
        const RotatedBox own = p.box(image, 0, row);
#pragma unroll 1
        for (i64 column = member; column < (p.aligned ? 1 : p.counts[1]); column += team) {
            const RotatedBox other = p.box(image, 1, p.aligned ? row : column);
            if (own.is_near(other)) add_iou_gradient(own, other, load<double>(p.iou, p.iou.at(image, row, column)), sums);
        }
    }
    for (int k = 0; k < 5; k++) shares[k][threadIdx.x] = sums[k];
    __syncthreads();
#pragma unroll 1
    for (int k = member; k < 5 && image < p.images; k += team) {
        double total = 0;
#pragma unroll 1
        for (int other = 0; other < team; other++) total += shares[k][threadIdx.x - member + other];
        store(p.gradient, p.gradient.at(image, row, k), total);
    }
}
