// The IoU and NMS of rotated boxes, with a thread for each pair that clips one polygon by the other in float32.
struct Turned { float x, y, width, height, degrees; };

constexpr int MOST_CORNERS = 8;

// The stand-in has no local memory, so each of a block's threads keeps its corners in a column of shared memory.
template <int THREADS> struct Polygon {
    float2* first;

    DEVICE float2& operator[](int corner) const { return first[corner * THREADS]; }
};

// In order, and about the point (x, y), which keeps the numbers small.
template <class Corners> DEVICE void find_corners(const Turned& box, float x, float y, Corners& corners) {
    float sin, cos;
    sincospif(box.degrees * (1.f / 180), &sin, &cos);
    for (int k = 0; k < 4; k++) {
        const float u = (k == 1 || k == 2 ? 0.5f : -0.5f) * box.width, v = (k < 2 ? -0.5f : 0.5f) * box.height;
        corners[k] = {box.x - x + u * cos + v * sin, box.y - y + v * cos - u * sin};
    }
}

// Keeps what lies on the inner side of the line through two points, and returns its number of corners.
template <class Corners> DEVICE int clip(Corners polygon, int count, float2 from, float2 to, Corners kept) {
    auto depth_of = [&](float2 point) { return (to.x - from.x) * (point.y - from.y) - (to.y - from.y) * (point.x - from.x); };
    float2 last = polygon[count - 1];
    float last_depth = depth_of(last);
    int found = 0;
#pragma unroll 1
    for (int k = 0; k < count; k++) {
        const float2 point = polygon[k];
        const float depth = depth_of(point);
        if ((depth < 0) != (last_depth < 0) && found < MOST_CORNERS) {
            const float share = last_depth / (last_depth - depth);
            kept[found++] = {last.x + share * (point.x - last.x), last.y + share * (point.y - last.y)};
        }
        if (depth >= 0 && found < MOST_CORNERS) kept[found++] = point;
        last = point, last_depth = depth;
    }
    return found;
}

template <int THREADS> DEVICE float clipped_iou(const Turned a, const Turned b) {
    __shared__ float2 corners[2][MOST_CORNERS * THREADS];
    const Polygon<THREADS> polygons[2] = {{corners[0] + threadIdx.x}, {corners[1] + threadIdx.x}};
    float2 window[4];
    find_corners(a, a.x, a.y, window), find_corners(b, a.x, a.y, polygons[0]);
    int count = 4;
#pragma unroll
    for (int edge = 0; edge < 4; edge++) {
        count = clip(polygons[edge % 2], count, window[edge], window[(edge + 1) % 4], polygons[1 - edge % 2]);
        if (count < 3) return 0;
    }
    float shared = 0;
    float2 last = polygons[0][count - 1];
#pragma unroll 1
    for (int k = 0; k < count; k++) {
        const float2 point = polygons[0][k];
        shared += 0.5f * (last.x * point.y - last.y * point.x);
        last = point;
    }
    return shared / (a.width * a.height + b.width * b.height - shared);
}

PLAIN_KERNEL(plain_box_iou_rotated) {
    const int index = plain_index(), columns = p.integers[1];
    if (index >= p.integers[0] * columns) return;
    p.output(2)[index] = clipped_iou<BLOCK>(p.input<Turned>(0)[index / columns], p.input<Turned>(1)[index % columns]);
}

// The bits that `plain_nms_walk` reads. A block compares 64 sorted boxes with 64 later ones.
PLAIN_KERNEL(plain_nms_rotated_mask) {
    __shared__ Turned others[64];
    const int count = p.integers[0], words = (count + 63) / 64, down = blockIdx.x / words, across = blockIdx.x % words;
    if (across < down) return;
    const int columns = min(count - 64 * across, 64), row = 64 * down + threadIdx.x;
    if (threadIdx.x < columns) others[threadIdx.x] = p.input<Turned>(0)[64 * across + threadIdx.x];
    __syncthreads();
    if (row >= count) return;
    const Turned box = p.input<Turned>(0)[row];
    u64 bits = 0;
    for (int k = across == down ? threadIdx.x + 1 : 0; k < columns; k++) if (clipped_iou<64>(box, others[k]) > p.floats[0]) bits |= 1ull << k;
    p.output<u64>(1)[i64(row) * words + across] = bits;
}
