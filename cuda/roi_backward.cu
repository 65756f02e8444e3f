// Backward of RoIAlign, as a gather: no atomics on the gradient, no zeroing pass, and the same bits on every run.
//
// Each patch of a RoI's bins gets a record, and the records are sorted into a list for each level of each image.
// A block owns a tile of pixels and a run of channels. It picks from its list the records that reach the tile, in
// order, and takes one for each of its warps at a time. A warp works out its record's weight for every row and column of
// the tile in every bin. Then each thread goes through those records, and adds up the few bins that read its own pixel.
#include "roi.cuh"

EXPORT constexpr int TILE = 16;        // pixels along each axis
EXPORT constexpr int PATCH_BINS = 16;  // along each axis of a record
EXPORT constexpr int BLOCK_CHANNELS = 32;
constexpr int FEW_CHANNELS = 8;  // that a block takes at a time if it cannot take all
constexpr int WARPS = BLOCK / 32;
static_assert(TILE * TILE == BLOCK && 2 * TILE == 32, "a thread for each pixel, and a lane for each row and column");

EXPORT constexpr int SORTING_WARPS = 32;

EXPORT struct GatherParams {
    RoiParams pooling;
    i64 records, patches[2];   // the records go RoI by RoI, and each RoI has so many patches along each axis
    char *windows, *geometry;  // a `Window` and a `Geometry` for each record
    u32* order;                // the records, list by list, and in their own order within each
    u32* bounds;               // where each list starts and ends in `order`
    u32* needs_double;         // for each list, whether it has an axis that is no `FloatAxis`; zero at first
    u32* cursors;              // [sorting warp][list], zero at first
};

// The pixels that a record may read.
struct Window {
    Span spans[2];
    i64 list;  // for a RoI that is not valid, one past the last
};

struct Geometry {
    Axis axes[2];
    i64 first_bin[2];
    i64 roi;
};

EXPORT_BYTES(WINDOW_BYTES, sizeof(Window));
EXPORT_BYTES(GEOMETRY_BYTES, sizeof(Geometry));

DEVICE Window& window_of(const GatherParams& params, u32 record) { return reinterpret_cast<Window*>(params.windows)[record]; }
DEVICE Geometry& geometry_of(const GatherParams& params, u32 record) { return reinterpret_cast<Geometry*>(params.geometry)[record]; }
DEVICE i64 list_of(const RoiParams& p, int image, int level) { return image * p.level_count + level; }
DEVICE i64 list_count(const RoiParams& p) { return p.images * p.level_count; }
DEVICE bool meet(Span a, Span b) { return (a.first < b.end) & (b.first < a.end); }

// A thread for each axis of each record.
LEAN_KERNEL(BLOCK) roi_records(const GatherParams params) {
    const RoiParams& p = params.pooling;
    __builtin_assume(p.rule == SAMPLED);  // This leaves less for the driver to compile.
    if (thread_index() / 2 >= params.records) return;
    const u32 record = thread_index() / 2, axis = threadIdx.x % 2;
    u32 row = record;
    const u32 across = peel(row, u32(params.patches[1])), down = peel(row, u32(params.patches[0]));
    const i64 first_bin = i64(axis ? across : down) * PATCH_BINS;
    const Roi roi = read_roi(p, row, axis);
    const i64 list = roi.image < 0 ? list_count(p) : list_of(p, roi.image, roi.level);
    Window& window = window_of(params, record);
    Geometry& geometry = geometry_of(params, record);
    geometry.axes[axis] = roi.axis, geometry.first_bin[axis] = first_bin;
    if (axis == 0) window.list = list, geometry.roi = row;
    if (roi.image < 0) return;
    Span hull = {roi.axis.size, 0};
#pragma unroll 1
    for (i64 bin = first_bin; bin < min(first_bin + PATCH_BINS, p.bins[axis]); bin++) {
        const Span pixels = span(SAMPLED, roi.axis, bin);
        if (pixels.first < pixels.end) hull = {min(hull.first, pixels.first), max(hull.end, pixels.end)};
    }
    window.spans[axis] = hull;
    if (!roi.axis.narrow.exists()) atomicOr(&params.needs_double[list], 1u);
}

// The lanes of the warp that have the same `key`, which is from 0 to `most`.
DEVICE u32 lanes_with_same(i64 key, i64 most) {
    u32 same = ~0u;
#pragma unroll 1
    for (; most; most >>= 1, key >>= 1) {
        const u32 odd = __ballot_sync(~0u, key & 1);
        same &= key & 1 ? odd : ~odd;
    }
    return same;
}

// A stable counting sort in one block. Each warp has a stretch of the records, and a part of its own in every list.
LEAN_KERNEL(32 * SORTING_WARPS) roi_lists(const GatherParams params) {
    const i64 lists = list_count(params.pooling);
    const u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32, stretch = (u32(params.records) + blockDim.x - 1) / blockDim.x * 32;
    u32* cursors = params.cursors + warp * lists;
    // Moves the warp's cursors past its records, and calls `visit(record, list, the cursor's value for it)` for each.
    auto advance_cursors = [&](auto visit) {
#pragma unroll 1
        for (u32 done = 0; done < stretch; done += 32) {
            const u32 record = warp * stretch + done + lane;
            const i64 list = record < params.records ? window_of(params, record).list : lists;
            const u32 peers = lanes_with_same(list, lists), leader = 31 - __clz(peers);
            u32 cursor = 0;
            if (list < lists && lane == leader) cursor = cursors[list], cursors[list] = cursor + __popc(peers);
            cursor = __shfl_sync(~0u, cursor, leader) + __popc(peers & (1u << lane) - 1);
            if (list < lists) visit(record, list, cursor);
            __syncthreads();  // Another lane may move the same cursor next.
        }
    };
    __shared__ u32 used;
    if (threadIdx.x == 0) used = 0;
    advance_cursors([](u32, i64, u32) {});
    __syncthreads();
#pragma unroll 1
    for (i64 list = threadIdx.x; list < lists; list += blockDim.x) {
        u32 length = 0;
#pragma unroll 1
        for (u32* cursor = params.cursors + list; cursor < params.cursors + SORTING_WARPS * lists; cursor += lists) {
            const u32 count = *cursor;
            *cursor = length, length += count;
        }
        // Where a list lies can vary from run to run, but what it holds cannot.
        const u32 start = atomicAdd(&used, length);
        params.bounds[2 * list] = start, params.bounds[2 * list + 1] = start + length;
    }
    __syncthreads();
    advance_cursors([&](u32 record, i64 list, u32 cursor) { params.order[params.bounds[2 * list] + cursor] = record; });
}

// A thread's pixel of the tile. A warp has 4 x 8 pixels, so that few warps have a part in a RoI.
struct Pixel { u32 row, column; };

DEVICE Pixel own_pixel() {
    const u32 thread = own_thread(), warp = thread / 32, lane = thread % 32;
    return {warp / 2 * 4 + lane / 8, warp % 2 * 8 + lane % 8};
}

// The weights of one record. Lines are the tile's rows, and then its columns.
template <class F> struct Weights {
    F of[PATCH_BINS][2 * TILE];  // [bin][line], and unset where it is zero
    u32 nonzero[2 * TILE];       // for each line, a bit for each bin
    i64 starts[PATCH_BINS];      // the offset of each row of bins in the incoming gradient

    template <bool MAY_NEED_DOUBLE> DEVICE void set_line(const RoiParams& p, const Geometry& geometry, int line, int pixel) {
        const Axis& axis = geometry.axes[line / TILE];
        const i64 first_bin = geometry.first_bin[line / TILE];
        int bin = 0, end = int(min(p.bins[line / TILE] - first_bin, i64(PATCH_BINS)));
        const FloatAxis narrow = axis.narrow;
        if (narrow.bin_size > 1e-6f) {
            // Only the bins within a pixel of this one count. The reach has a margin for rounding.
            const float reach = 1.01f + 1e-5f * narrow.size, distance = pixel - narrow.start, first = int(first_bin);
            bin = int(fminf(fmaxf(floorf((distance - reach) * narrow.inverse_bin_size) - first, 0), end));
            end = int(fminf(fmaxf(ceilf((distance + reach) * narrow.inverse_bin_size) - first, 0), end));
        }
        u32 bits = 0;
#pragma unroll 1
        for (; bin < end; bin++) {
            of[bin][line] = MAY_NEED_DOUBLE ? weight<F>(axis, first_bin + bin, pixel) : narrow.weight(int(first_bin) + bin, pixel);
            bits |= u32(of[bin][line] != 0) << bin;
        }
        nonzero[line] = bits;
    }
};

// Where a block has got to in its list. This is in shared memory, to leave the registers to the sums.
struct Scan {
    u32 next;  // in `order`
    int count;
    u32 picked[BLOCK];
};

// Calls `add(weight, offset in the incoming gradient)` for each bin of these records that reads a pixel of the tile.
template <class F, class Add> DEVICE void for_each_bin(const Tensor& pooled, const Weights<F>* weights, int records, Add add) {
    const auto [row, column] = own_pixel();
#pragma unroll 1
    for (const Weights<F>* own = weights; records > 0; records--, own++) {
        const u32 columns = own->nonzero[TILE + column];
        // One loop for both axes, because two would hold a row's weight and offset in registers.
#pragma unroll 1
        for (u32 rows_left = columns ? own->nonzero[row] : 0, columns_left = columns; rows_left;) {
            const u32 i = 31 - __clz(rows_left), j = 31 - __clz(columns_left);
            columns_left ^= 1 << j;
            if (!columns_left) rows_left ^= 1 << i, columns_left = columns;
            add(own->of[i][row] * own->of[j][TILE + column], own->starts[i] + j * pooled.strides[3]);
        }
    }
}

// A block's share of the gradient. Its first thread works this out.
struct Tile {
    int level, image, channel, channels;
    Span spans[2];
    u32 list_start, list_end, needs_double;

    DEVICE void set(const GatherParams& params) {
        const RoiParams& p = params.pooling;
        u32 index = blockIdx.x;
        channel = peel(index, (u32(p.channels) - 1) / BLOCK_CHANNELS + 1) * BLOCK_CHANNELS;
        channels = min(u32(p.channels) - channel, u32(BLOCK_CHANNELS));
        // Coarse levels come first, because more RoIs reach each of their tiles.
        int nth = 0;
#pragma unroll 1
        while (index < p.levels[nth].first_tile) nth++;
        index -= p.levels[nth].first_tile;
        for (int axis = 1; axis >= 0; axis--) {
            const u32 size = p.levels[nth].size[axis], first = peel(index, (size + TILE - 1) / TILE) * TILE;
            spans[axis] = {int(first), int(min(first + TILE, size))};
        }
        const i64 list = list_of(p, index, nth);
        level = nth, image = index, list_start = params.bounds[2 * list], list_end = params.bounds[2 * list + 1];
        needs_double = params.needs_double[list];
    }
};

// Picks those of the list's next records that reach `tile`, in order.
DEVICE void pick_records(const GatherParams& params, const Tile& tile, Scan& scan) {
    __shared__ u32 counts[WARPS];
    const u32 thread = own_thread(), warp = thread / 32, lane = thread % 32;
    u32 record = 0;
    bool is_hit = false;
    if (scan.next + thread < tile.list_end) {
        record = params.order[scan.next + thread];
        const Window window = window_of(params, record);
        is_hit = meet(window.spans[0], tile.spans[0]) && meet(window.spans[1], tile.spans[1]);
    }
    const u32 hits = __ballot_sync(~0u, is_hit);
    if (lane == 0) counts[warp] = __popc(hits);
    __syncthreads();
    u32 total = 0, before = 0;
    for (int nth = 0; nth < WARPS; nth++) before = nth == warp ? total : before, total += counts[nth];
    if (is_hit) scan.picked[before + __popc(hits & (1u << lane) - 1)] = record;
    if (thread == 0) scan.count = total, scan.next += BLOCK;
    __syncthreads();
}

// Sets up to `CHANNELS` channels of the tile, from `channel` on: `BLOCK_CHANNELS` only if it has so many.
// `add_bins(for_each_bin, sums)` adds up a batch of records.
template <class T, int CHANNELS, bool MAY_NEED_DOUBLE, class F, class AddBins>
DEVICE void gather_channels(const GatherParams& params, const Tile& tile, int channel, Scan& scan, Weights<F>* weights, AddBins add_bins) {
    const RoiParams& p = params.pooling;
    F sums[CHANNELS] = {};
#pragma unroll 1
    while (scan.next < tile.list_end) {
        pick_records(params, tile, scan);
#pragma unroll 1
        for (int done = 0; done < scan.count; done += WARPS) {
            if (const u32 thread = own_thread(), warp = thread / 32, lane = thread % 32; done + warp < scan.count) {
                const Geometry& geometry = geometry_of(params, scan.picked[done + warp]);
                Weights<F>& own = weights[warp];
                if (lane < PATCH_BINS) {
                    own.starts[lane] = p.pooled.at(geometry.roi, tile.channel + channel, geometry.first_bin[0] + lane, geometry.first_bin[1]);
                }
                own.template set_line<MAY_NEED_DOUBLE>(p, geometry, lane, tile.spans[lane / TILE].first + lane % TILE);
            }
            __syncthreads();
            add_bins([&](auto add) { for_each_bin(p.pooled, weights, min(scan.count - done, WARPS), add); }, sums);
            __syncthreads();
        }
    }
    const auto [row, column] = own_pixel();
    const u32 y = tile.spans[0].first + row, x = tile.spans[1].first + column;
    if (y >= tile.spans[0].end || x >= tile.spans[1].end) return;
    const Tensor map = p.levels[tile.level].map;
    const i64 at = map.at(tile.image, tile.channel + channel, y, x);
    const int count = CHANNELS == BLOCK_CHANNELS ? CHANNELS : tile.channels - channel;
    // A few at a time, because the addresses of all would not fit in registers.
    for (int first = 0; first < CHANNELS; first += FEW_CHANNELS) {
        F few[FEW_CHANNELS];
        for (int k = 0; k < FEW_CHANNELS; k++) few[k] = sums[first + k];
        StoreChannels<T>()(map, at + first * map.strides[1], count - first, few);
    }
}

template <class T> DEVICE void roi_gather(const GatherParams& params) {
    typedef typename Access<T>::Real F;
    const Tensor& pooled = params.pooling.pooled;
    __shared__ Tile tile;
    __shared__ Scan scan;
    __shared__ Weights<F> weights[WARPS];
    if (threadIdx.x == 0) tile.set(params), scan.next = tile.list_start;
    __syncthreads();

    // There are registers for all channels at once if the geometry is in float and loads need no addresses of their own.
    // That takes a constant step between channels, which channels-last and the usual 7 x 7 and 14 x 14 bins have.
    const i64 step = pooled.strides[1];
    if constexpr (sizeof(F) == 4) {
        if (tile.channels == BLOCK_CHANNELS && !tile.needs_double && (step == 7 * 7 || step == 14 * 14 || pooled.has_quads)) {
            return gather_channels<T, BLOCK_CHANNELS, false>(params, tile, 0, scan, weights, [&](auto for_each_bin, F* sums) {
                auto with_step = [&](auto type, int step) {
                    for_each_bin([&](F weight, i64 at) {
                        typedef decltype(type) Piece;
                        constexpr int WIDTH = sizeof(Piece) / sizeof(T);
                        for (int k = 0; k < BLOCK_CHANNELS; k += WIDTH) {
                            const Piece piece = *reinterpret_cast<const Piece*>(&element<T>(pooled, at) + k * step);
                            for (int c = 0; c < WIDTH; c++) sums[k + c] = fmaf(weight, piece.values[c], sums[k + c]);
                        }
                    });
                };
                struct Single { T values[1]; };
                if (step == 7 * 7) with_step(Single(), 7 * 7);
                else if (step == 14 * 14) with_step(Single(), 14 * 14);
                else with_step(typename Access<T>::Quad(), 1);
            });
        }
    }
#pragma unroll 1
    for (int channel = 0; channel < tile.channels; channel += FEW_CHANNELS) {
        gather_channels<T, FEW_CHANNELS, true>(params, tile, channel, scan, weights, [&](auto for_each_bin, F* sums) {
            for_each_bin([&](F weight, i64 at) {
                F grads[FEW_CHANNELS] = {};
                get_channels<T>(pooled, at, step, tile.channels - channel, grads);
                for (int k = 0; k < FEW_CHANNELS; k++) sums[k] = fma(weight, grads[k], sums[k]);
            });
        });
        __syncthreads();
        if (threadIdx.x == 0) scan.next = tile.list_start;
        __syncthreads();
    }
}
FOR_EACH_ACCESS(roi_gather, GatherParams, LEAN_KERNEL)
