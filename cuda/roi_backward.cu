// Backward of RoIAlign, as a gather: no atomics on the gradient, no zeroing pass, and the same bits on every run.
//
// A block owns a tile of pixels and a run of channels of one image. It lists the records that reach the tile, in order,
// and takes one for each of its warps at a time. A warp works out its record's weight for every row and column of the
// tile in every bin. Then each thread goes through those records, and adds up the few bins that read its own pixel.
#include "roi_records.cuh"

EXPORT constexpr int TILE = 16;        // pixels along each axis
EXPORT constexpr int PATCH_BINS = 16;  // along each axis of a record
EXPORT constexpr int BLOCK_CHANNELS = 32;
constexpr int FEW_CHANNELS = 8;  // that a block takes at a time if it cannot take all
constexpr int WARPS = BLOCK / 32;
static_assert(TILE * TILE == BLOCK && 2 * TILE == 32, "a thread for each pixel, and a lane for each row and column");

// A thread for each axis of each record.
LEAN_KERNEL(BLOCK) roi_records(const RoiBackwardParams params) {
    const RoiParams& p = params.pooling;
    if (thread_index() / 2 >= params.records) return;
    const u32 record = thread_index() / 2, axis = threadIdx.x % 2;
    u32 row = record;
    const u32 across = peel(row, u32(params.patches[1])), down = peel(row, u32(params.patches[0]));
    const i64 first_bin = (axis ? across : down) * params.patch_bins;
    const Roi roi = read_roi(p, row, axis);
    Window& window = window_of(params, record);
    Geometry& geometry = geometry_of(params, record);
    // The samples that a pixel has a share in lie within a stretch of two pixels.
    const float share = 2 / fabsf(float(roi.axis.bin_size)) + 1 / float(roi.axis.samples);
    window.heaviest[axis] = p.rule == SAMPLED ? fmaxf(fminf(2 * share, 1), 1e-18f) : 1;
    geometry.axes[axis] = roi.axis, geometry.first_bin[axis] = first_bin;
    if (axis == 0) window.level = roi.level, window.image = roi.image, geometry.roi = row;
    Span hull = {roi.axis.size, 0};
#pragma unroll 1
    for (i64 bin = first_bin; bin < min(first_bin + params.patch_bins, p.bins[axis]) && roi.image >= 0; bin++) {
        const Span pixels = span(p.rule, roi.axis, bin);
        if (pixels.first < pixels.end) hull = {min(hull.first, pixels.first), max(hull.end, pixels.end)};
    }
    window.spans[axis] = hull;
    if (roi.image < 0) return;
    Range& range = range_of(params, roi.image, roi.level);
    if (!roi.axis.narrow.exists()) atomicOr(&range.needs_double, 1u);
    if (axis == 0) atomicMax(&range.inverted_first, ~record), atomicMax(&range.end, record + 1);
}

// The weights of one record. Lines are the tile's rows, and then its columns.
template <class F> struct Weights {
    F of[PATCH_BINS][2 * TILE];  // [bin][line], and unset where it is zero
    u32 nonzero[2 * TILE];       // for each line, a bit for each bin
    i64 first;                   // the offset of the patch in the incoming gradient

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

template <class F> struct Batch {
    u32 list[BLOCK];
    Weights<F> weights[WARPS];
};

// Calls `add(weight, offset in the incoming gradient)` for each bin of these records that reads a pixel of the tile.
template <class F, class Add> DEVICE void for_each_bin(const Tensor& pooled, const Weights<F>* weights, int records, int row, int column, Add add) {
#pragma unroll 1
    for (const Weights<F>* own = weights; own < weights + records; own++) {
        const u32 columns = own->nonzero[TILE + column];
#pragma unroll 1
        for (u32 rows_left = columns ? own->nonzero[row] : 0; rows_left;) {
            const u32 i = 31 - __clz(rows_left);
            rows_left ^= 1 << i;
            const F down = own->of[i][row];
            const i64 line = own->first + i * pooled.strides[2];
#pragma unroll 1
            for (u32 columns_left = columns; columns_left;) {
                const u32 j = 31 - __clz(columns_left);
                columns_left ^= 1 << j;
                add(down * own->of[j][TILE + column], line + j * pooled.strides[3]);
            }
        }
    }
}

// A block's share of the gradient. Its first thread works this out.
struct Tile {
    int level, image, channel, channels;
    Span spans[2];
    u32 first_record, end_record, needs_double;

    DEVICE void set(const RoiBackwardParams& params) {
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
        const Range range = range_of(params, index, nth);
        level = nth, image = index, first_record = range.first(), end_record = range.end, needs_double = range.needs_double;
    }
};

// Lists those of the block's next records that reach `tile`, in order, and returns how many there are.
DEVICE int list_records(const RoiBackwardParams& params, const Tile& tile, u32 first, u32* list) {
    __shared__ u32 counts[WARPS];
    const u32 record = first + threadIdx.x, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    bool is_hit = false;
    if (record < tile.end_record) {
        const Window window = window_of(params, record);
        is_hit = window.level == tile.level && window.image == tile.image && meet(window.spans[0], tile.spans[0]) && meet(window.spans[1], tile.spans[1]);
    }
    const u32 hits = __ballot_sync(~0u, is_hit);
    if (lane == 0) counts[warp] = __popc(hits);
    __syncthreads();
    u32 total = 0, before = 0;
    for (int nth = 0; nth < WARPS; nth++) before = nth == warp ? total : before, total += counts[nth];
    if (is_hit) list[before + __popc(hits & (1u << lane) - 1)] = record;
    __syncthreads();
    return total;
}

// Sets `CHANNELS` channels of the tile, from `channel` on. `add_bins(for_each_bin, sums)` adds up a batch of records.
template <class T, int CHANNELS, bool MAY_NEED_DOUBLE, class F, class AddBins>
DEVICE void gather_channels(const RoiBackwardParams& params, const Tile& tile, int channel, Batch<F>& batch, AddBins add_bins) {
    const RoiParams& p = params.pooling;
    // A warp has 4 x 8 pixels, so that few warps have a part in a RoI.
    const u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32, row = warp / 2 * 4 + lane / 8, column = warp % 2 * 8 + lane % 8;
    F sums[CHANNELS] = {};
#pragma unroll 1
    for (u32 first = tile.first_record; first < tile.end_record; first += BLOCK) {
        const int listed = list_records(params, tile, first, batch.list);
#pragma unroll 1
        for (int done = 0; done < listed; done += WARPS) {
            if (done + warp < listed) {
                const Geometry& geometry = geometry_of(params, batch.list[done + warp]);
                Weights<F>& own = batch.weights[warp];
                if (lane == 0) own.first = p.pooled.at(geometry.roi, tile.channel + channel, geometry.first_bin[0], geometry.first_bin[1]);
                own.template set_line<MAY_NEED_DOUBLE>(p, geometry, lane, tile.spans[lane / TILE].first + lane % TILE);
            }
            __syncthreads();
            add_bins([&](auto add) { for_each_bin(p.pooled, batch.weights, min(listed - done, WARPS), row, column, add); }, sums);
            __syncthreads();
        }
    }
    const u32 y = tile.spans[0].first + row, x = tile.spans[1].first + column;
    if (y >= tile.spans[0].end || x >= tile.spans[1].end) return;
    const Tensor map = p.levels[tile.level].map;
    StoreChannels<T>()(map, map.at(tile.image, tile.channel + channel, y, x), tile.channels - channel, sums);
}

template <class T> DEVICE void roi_gather(const RoiBackwardParams& params) {
    typedef typename Access<T>::Real F;
    const Tensor& pooled = params.pooling.pooled;
    __shared__ Tile tile;
    __shared__ Batch<F> batch;
    if (threadIdx.x == 0) tile.set(params);
    __syncthreads();

    // There are registers for all channels at once if the geometry is in float and loads need no addresses of their own.
    // That takes a constant step between channels, which channels-last and the usual 7 x 7 and 14 x 14 bins have.
    const i64 step = pooled.strides[1];
    if constexpr (sizeof(F) == 4) {
        if (tile.channels == BLOCK_CHANNELS && !tile.needs_double && (step == 7 * 7 || step == 14 * 14 || pooled.has_quads)) {
            return gather_channels<T, BLOCK_CHANNELS, false>(params, tile, 0, batch, [&](auto for_each_bin, F* sums) {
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
        gather_channels<T, FEW_CHANNELS, true>(params, tile, channel, batch, [&](auto for_each_bin, F* sums) {
            for_each_bin([&](F weight, i64 at) {
                F grads[FEW_CHANNELS] = {};
                get_channels<T>(pooled, at, step, tile.channels - channel, grads);
                for (int k = 0; k < FEW_CHANNELS; k++) sums[k] = fma(weight, grads[k], sums[k]);
            });
        });
    }
}
FOR_EACH_ACCESS(roi_gather, RoiBackwardParams, ROOMY_KERNEL)
