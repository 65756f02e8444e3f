// Pastes masks. A few blocks share each mask, and take turns at the tiles of the pixels that it reaches.
//
// A tile's rows and columns get their positions once, in float64, and its pixels then need only float32. The lanes of a
// warp lie along a row. The arithmetic is that of `rust_src/ops/masks/sampling/axis.rs`, to the bit.
#include "common.cuh"

EXPORT constexpr int TILE_COLUMNS = 64;
EXPORT constexpr int TILE_ROWS = 32;

// Pairs are across, and then down.
EXPORT struct PasteParams {
    Tensor masks, boxes, clip;
    Tensor output;  // bytes if there is a threshold
    i64 cells[2], pixels[2];
    i64 has_border;
    i64 is_cleared;  // if not, every pixel is visited
    i64 blocks_per_mask;
    double threshold;
};

// In place of an offset: the pixel's value is 0, or the pixel is 0 whatever the threshold.
constexpr int BEYOND_MASK = -1, CUT_OFF = -2;

// In float32 it is one load.
template <class F> struct __align__(sizeof(F) == 4 ? 16 : 8) Tap {
    int offsets[2];
    F weights[2];
};

struct Span {
    int start, end;

    DEVICE bool has(u32 pixel) const { return pixel >= u32(start) && pixel < u32(end); }
    DEVICE int nearest(double edge) const { return int(at_most(at_least(ceil(edge - 0.5), double(start)), double(end))); }
    // The pixels whose centres are in [low, high).
    DEVICE Span within(double low, double high) const { return low < high ? Span{nearest(low), nearest(high)} : Span{0, 0}; }
};

struct Axis {
    double start, scale;
    int cells, stride;
    Span window, reached, visited;

    DEVICE double position(int pixel) const { return (pixel + 0.5 - start) * scale - 0.5; }

    template <class Test> DEVICE int first_where(Span pixels, Test holds) const {
#pragma unroll 1
        while (pixels.start < pixels.end) {
            const int middle = pixels.start + (pixels.end - pixels.start) / 2;
            if (holds(position(middle))) pixels.end = middle;
            else pixels.start = middle + 1;
        }
        return pixels.start;
    }

    static DEVICE Axis of(const PasteParams& p, i64 mask, int axis, bool keeps_zeros) {
        const auto edge = [&](const Tensor& table, int side) { return load_number(table, table.at(mask, axis + 2 * side)); };
        const double low = edge(p.boxes, 0), high = edge(p.boxes, 1);
        const Span image = {0, int(axis ? p.pixels[1] : p.pixels[0])};
        Axis a;
        a.cells = int(axis ? p.cells[1] : p.cells[0]);
        a.stride = int(axis ? p.masks.strides[1] : p.masks.strides[2]);
        a.start = low;
        a.scale = a.cells / (high - low);
        a.window = high > low && is_finite(high - low) ? image : Span{0, 0};
        if (p.clip.data) a.window = a.window.within(edge(p.clip, 0), edge(p.clip, 1));
        if (p.has_border) {
            a.reached = a.window = a.window.within(low, high);
        } else {
            const double cells = a.cells;
            a.reached.start = a.first_where(a.window, [](double at) { return at > -1; });
            a.reached.end = a.first_where({a.reached.start, a.window.end}, [=](double at) { return at >= cells; });
        }
        a.visited = !p.is_cleared ? image : keeps_zeros ? a.window : a.reached;
        return a;
    }

    template <class F> DEVICE Tap<F> tap(u32 pixel, bool has_border) const {
        if (!reached.has(pixel)) return {{window.has(pixel) ? BEYOND_MASK : CUT_OFF, 0}, {0, 0}};
        double at = position(pixel);
        if (has_border) at = at_most(at_least(at, 0.0), cells - 1.0);
        const int cell = at < 0 ? 0 : int(at), offset = cell * stride;
        const double fraction = at - cell;
        if (fraction > 0 && cell < cells - 1) return {{offset, offset + stride}, {F(1 - fraction), F(fraction)}};
        // A lone cell is taken twice, so that no weight is 0.
        const F half = F(1 - fabs(fraction)) * F(0.5);
        return {{offset, offset}, {half, half}};
    }
};

// The masks, from the first element of one on.
template <class T> DEVICE float cell(const Tensor& mask, int at, T*) { return element<T>(mask, at); }
DEVICE double cell(const Tensor& mask, int at, Any*) { return load_number(mask, at); }

template <class T, class F> DEVICE void paste(const PasteParams& p) {
    __shared__ Axis axes[2];
    __shared__ Tap<F> taps[TILE_COLUMNS + TILE_ROWS];
    u32 nth = blockIdx.x;
    const u32 turn = peel(nth, u32(p.blocks_per_mask));
    const bool has_threshold = p.output.dtype > F64;
    const F threshold = F(p.threshold);
    if (threadIdx.x < 2) axes[threadIdx.x] = Axis::of(p, nth, threadIdx.x, threshold < 0);
    __syncthreads();

    Tensor mask = p.masks;
    const int cell_bytes = mask.dtype == I8 || mask.dtype == U8 || mask.dtype == BOOL ? 1
        : mask.dtype <= BF16 || mask.dtype == I16 || mask.dtype == U16 ? 2
        : mask.dtype == F32 || mask.dtype == I32 || mask.dtype == U32 ? 4 : 8;
    mask.data += mask.at(nth) * cell_bytes;
    const i64 plane = p.output.at(nth);
    const Span columns = axes[0].visited, rows = axes[1].visited;
    const u32 across = (u32(columns.end - columns.start) + TILE_COLUMNS - 1) / TILE_COLUMNS;
    const u32 tiles = across * ((u32(rows.end - rows.start) + TILE_ROWS - 1) / TILE_ROWS);
#pragma unroll 1
    for (u32 tile = turn; tile < tiles; tile += u32(p.blocks_per_mask)) {
        const u32 left = columns.start + tile % across * TILE_COLUMNS, top = rows.start + tile / across * TILE_ROWS;
        if (threadIdx.x < TILE_COLUMNS + TILE_ROWS) {
            const bool is_row = threadIdx.x >= TILE_COLUMNS;
            taps[threadIdx.x] = axes[is_row].tap<F>(threadIdx.x + (is_row ? top - TILE_COLUMNS : left), p.has_border);
        }
        __syncthreads();
        const u32 x = left + threadIdx.x % TILE_COLUMNS, height = columns.has(x) ? min(TILE_ROWS, rows.end - int(top)) : 0;
        const Tap<F> column = taps[threadIdx.x % TILE_COLUMNS];
        const auto line = [&](int row) {
            return F(cell(mask, row + column.offsets[0], (T*)0)) * column.weights[0]
                + F(cell(mask, row + column.offsets[1], (T*)0)) * column.weights[1];
        };
#pragma unroll 2
        for (u32 y = threadIdx.x / TILE_COLUMNS; y < height; y += BLOCK / TILE_COLUMNS) {
            const Tap<F> row = taps[TILE_COLUMNS + y];
            const int state = min(row.offsets[0], column.offsets[0]);
            const F value = state < 0 ? 0 : line(row.offsets[0]) * row.weights[0] + line(row.offsets[1]) * row.weights[1];
            const i64 at = plane + ((top + y) * u32(p.output.strides[1]) + x * u32(p.output.strides[2]));
            if (has_threshold) element<unsigned char>(p.output, at) = state != CUT_OFF && value > threshold;
            else store(p.output, at, value);
        }
        __syncthreads();
    }
}

KERNEL(BLOCK) paste_masks_f32(const PasteParams p) { paste<float, float>(p); }
KERNEL(BLOCK) paste_masks_f16(const PasteParams p) { paste<Half, float>(p); }
KERNEL(BLOCK) paste_masks_bf16(const PasteParams p) { paste<Bfloat, float>(p); }
KERNEL(BLOCK) paste_masks_integer(const PasteParams p) { paste<Any, float>(p); }
KERNEL(BLOCK) paste_masks_f64(const PasteParams p) { paste<Any, double>(p); }
