// NMS by a matrix of bits, on boxes that are already sorted, and the filter before multi-class NMS.

// A block compares 64 boxes with 64 later ones.
PLAIN_KERNEL(plain_nms_mask) {
    __shared__ float4 others[64];
    const int count = p.integers[0], words = (count + 63) / 64, down = blockIdx.x / words, across = blockIdx.x % words;
    if (across < down) return;
    const int columns = min(count - 64 * across, 64), row = 64 * down + threadIdx.x;
    if (threadIdx.x < columns) others[threadIdx.x] = p.input<float4>(0)[64 * across + threadIdx.x];
    __syncthreads();
    if (row >= count) return;
    const float4 a = p.input<float4>(0)[row];
    const float area = (a.z - a.x) * (a.w - a.y);
    u64 bits = 0;
    for (int k = across == down ? threadIdx.x + 1 : 0; k < columns; k++) {
        const float4 b = others[k];
        const float shared = fmaxf(fminf(a.z, b.z) - fmaxf(a.x, b.x), 0) * fmaxf(fminf(a.w, b.w) - fmaxf(a.y, b.y), 0);
        // These round as ours do, so that both keep the same boxes.
        if (shared / __fsub_rn(__fadd_rn(area, __fmul_rn(b.z - b.x, b.w - b.y)), shared) > p.floats[0]) bits |= 1ull << k;
    }
    p.output<u64>(1)[i64(row) * words + across] = bits;
}

// One block walks down the rows, and clears the boxes that each kept one suppresses.
PLAIN_KERNEL(plain_nms_walk) {
    __shared__ u64 removed[512];
    const int count = p.integers[0], words = (count + 63) / 64;
    for (int word = threadIdx.x; word < words; word += blockDim.x) removed[word] = 0;
    __syncthreads();
    for (int row = 0; row < count; row++) {
        const bool is_kept = !(removed[row / 64] >> row % 64 & 1);
        if (threadIdx.x == 0) p.output<unsigned char>(1)[row] = is_kept;
        if (!is_kept) continue;
        __syncthreads();
        for (int word = row / 64 + threadIdx.x; word < words; word += blockDim.x) removed[word] |= p.input<u64>(0)[i64(row) * words + word];
        __syncthreads();
    }
}

// Lists the places of the scores that pass, in a head whose rows have a box and then the scores.
PLAIN_KERNEL(plain_filter) {
    const int index = plain_index(), classes = p.integers[1];
    if (index >= p.integers[0] || !(p.input(0)[index + 4 * (index / classes + 1)] > p.floats[0])) return;
    p.output<int>(2)[atomicAdd(p.output<u32>(1), 1)] = index;
}
