// The IoU of every pair of upright boxes.
PLAIN_KERNEL(plain_box_iou) {
    const int index = plain_index(), columns = p.integers[1];
    if (index >= p.integers[0] * columns) return;
    const float4 a = p.input<float4>(0)[index / columns], b = p.input<float4>(1)[index % columns];
    const float shared = fmaxf(fminf(a.z, b.z) - fmaxf(a.x, b.x), 0) * fmaxf(fminf(a.w, b.w) - fmaxf(a.y, b.y), 0);
    p.output(2)[index] = shared / ((a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y) - shared);
}
