// Pasting and measuring masks.

// A thread samples one pixel of one mask's image.
PLAIN_KERNEL(plain_paste_masks) {
    const int index = plain_index(), cells = p.integers[1], height = p.integers[2], width = p.integers[3];
    const int mask = index / (height * width);
    if (mask >= p.integers[0]) return;
    const float4 box = p.input<float4>(1)[mask];
    const float x = (index % width + 0.5f - box.x) / (box.z - box.x) * cells - 0.5f;
    const float y = (index / width % height + 0.5f - box.y) / (box.w - box.y) * cells - 0.5f;
    float value = 0;
    if (x > -1 && x < cells && y > -1 && y < cells) {
        const int left = int(floorf(x)), top = int(floorf(y));
        for (int row = top; row < top + 2; row++) {
            for (int column = left; column < left + 2; column++) {
                if (row < 0 || row >= cells || column < 0 || column >= cells) continue;
                value += (1 - fabsf(y - row)) * (1 - fabsf(x - column)) * p.input(0)[(mask * cells + row) * cells + column];
            }
        }
    }
    p.output(2)[index] = value;
}

// A thread reads one pixel, and widens its mask's bounds. The near ones are held as their distances from the far edges.
PLAIN_KERNEL(plain_masks_to_boxes) {
    const int index = plain_index(), height = p.integers[1], width = p.integers[2];
    if (index >= p.integers[0] * height * width || !p.input<unsigned char>(0)[index]) return;
    const u32 x = index % width, y = index / width % height;
    u32* box = p.output<u32>(1) + index / (height * width) * 4;
    atomicMax(box, width - x), atomicMax(box + 1, height - y), atomicMax(box + 2, x), atomicMax(box + 3, y);
}

// A warp counts the pixels of one pair, four at a time.
PLAIN_KERNEL(plain_mask_iou) {
    const int pair = plain_index() / 32, count = p.integers[0], words = p.integers[1];
    if (pair >= count * count) return;
    const u32 *first = p.input<u32>(0) + pair / count * words, *second = p.input<u32>(0) + pair % count * words;
    int shared = 0, either = 0;
    for (int at = threadIdx.x % 32; at < words; at += 32) shared += __popc(first[at] & second[at]), either += __popc(first[at] | second[at]);
    for (int gap = 16; gap; gap /= 2) shared += __shfl_xor_sync(~0u, shared, gap), either += __shfl_xor_sync(~0u, either, gap);
    if (threadIdx.x % 32 == 0) p.output(1)[pair] = either ? float(shared) / either : 0;
}
