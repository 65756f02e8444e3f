// Backward of every RoI operator, as a gather: no atomics, no zeroing pass, and the same bits on every run.
//
// A block owns a tile of pixels and a run of channels of one image. It finds the RoIs that reach the tile, and takes
// them in order. For each, its threads work out the weight of every pixel row and column in every bin, and then each
// thread adds up the few bins that read its own pixel.
#include "roi.cuh"

EXPORT constexpr int TILE = 8;             // pixels along each axis
constexpr int THREAD_CHANNELS = 8;
EXPORT constexpr int BLOCK_CHANNELS = BLOCK / (TILE * TILE) * THREAD_CHANNELS;
constexpr int BINS = BLOCK / (2 * TILE);  // weighed at a time along each axis: one weight for each thread

// The pixels that a RoI may read.
struct __align__(16) Window { int level, image, unused[2]; Span spans[2]; };

DEVICE Window* windows(const RoiParams& p) { return reinterpret_cast<Window*>(p.records); }
DEVICE Roi* rois(const RoiParams& p) { return reinterpret_cast<Roi*>(windows(p) + p.rois); }
EXPORT_BYTES(RECORD_BYTES, sizeof(Window) + sizeof(Roi));

KERNEL(BLOCK) roi_records(const RoiParams p) {
    i64 row = thread_index();
    if (row >= p.rois) return;
    Roi roi = read_roi(p, row);
    Window window = {roi.level, roi.image};
    for (int axis = 0; axis < 2; axis++) {
        Span hull = {roi.axes[axis].size, 0};
#pragma unroll 1
        for (i64 bin = 0; bin < p.bins[axis] && roi.image >= 0; bin++) {
            Span pixels = span(p.rule, roi.axes[axis], bin);
            if (pixels.first < pixels.end) hull = {min(hull.first, pixels.first), max(hull.end, pixels.end)};
        }
        window.spans[axis] = hull;
    }
    windows(p)[row] = window;
    rois(p)[row] = roi;
}

// Each kind is a kernel of its own, which then needs fewer registers.
enum Kind { LINEAR, POSITION_SENSITIVE, MAXIMUM };

template <class T, Kind KIND> DEVICE void roi_gather(const RoiParams& p) {
    typedef typename Access<T>::Real F;
    __shared__ u32 hits[BLOCK / 32];
    // Two sets of each, so that one barrier for each round is enough.
    __shared__ F weights[2][2][TILE][BINS];
    __shared__ u32 nonzero[2][BLOCK / 32];

    const u32 channels = u32(p.channels * p.parts);
    u32 tile = blockIdx.x;
    const u32 first_channel = peel(tile, (channels - 1) / BLOCK_CHANNELS + 1) * BLOCK_CHANNELS;
    int level_index = 0;
#pragma unroll 1
    for (int level = 1; level < p.level_count; level++) level_index += tile >= p.levels[level].first_tile;
    const Level& level = p.levels[level_index];
    tile -= level.first_tile;
    const int left = peel(tile, u32((level.size[1] + TILE - 1) / TILE)) * TILE;
    const int top = peel(tile, u32((level.size[0] + TILE - 1) / TILE)) * TILE, image = tile;

    const bool channels_are_adjacent = level.map.strides[1] == 1;
    const int lanes = BLOCK / (TILE * TILE), pixel = channels_are_adjacent ? threadIdx.x / lanes : threadIdx.x % (TILE * TILE);
    const u32 channel = first_channel + THREAD_CHANNELS * (channels_are_adjacent ? threadIdx.x % lanes : threadIdx.x / (TILE * TILE));
    const int row = pixel / TILE, column = pixel % TILE;
    const i64 y = i64(top) + row, x = i64(left) + column;
    const bool is_inside = y < level.size[0] && x < level.size[1] && channel < channels;
    const int count = is_inside ? min(channels - channel, u32(THREAD_CHANNELS)) : 0;
    // If each bin has channels of its own: the pooled channel and the bin of this thread's first.
    u32 own_channel = channel;
    const u32 own_column = peel(own_channel, u32(p.bins[1])), own_row = peel(own_channel, u32(p.bins[0]));

    F sums[THREAD_CHANNELS] = {};
    int round = 0;
    auto add_bins = [&](i64 roi, i64 first_row, i64 first_column) {
        round ^= 1;
        {
            int axis = threadIdx.x / (TILE * BINS), place = threadIdx.x / BINS % TILE;
            i64 bin = (axis ? first_column : first_row) + threadIdx.x % BINS;
            F value = bin < (axis ? p.bins[1] : p.bins[0]) ? F(weight(KIND == MAXIMUM ? MAX : p.rule, rois(p)[roi].axes[axis], bin, (axis ? left : top) + place)) : F(0);
            weights[round][axis][place][threadIdx.x % BINS] = value;
            u32 mask = __ballot_sync(~0u, value != 0);
            if (threadIdx.x % 32 == 0) nonzero[round][threadIdx.x / 32] = mask;
        }
        __syncthreads();
        auto bins_of = [&](int place) { return nonzero[round][place / 2] >> place % 2 * BINS & (1 << BINS) - 1; };
        const u32 rows = bins_of(row), columns = bins_of(TILE + column);
        if (!is_inside || !rows || !columns) return;
        const F *down = weights[round][0][row], *across = weights[round][1][column];

        if (KIND == POSITION_SENSITIVE) {
            u32 c = own_channel, i = own_row, j = own_column;
            for (int k = 0; k < THREAD_CHANNELS; k++) {
                u32 di = i - u32(first_row), dj = j - u32(first_column);
                if (k < count && di < BINS && dj < BINS && (rows >> di & columns >> dj & 1)) {
                    sums[k] = fma(down[di] * across[dj], Access<T>::get(p.pooled, p.pooled.at(roi, c, i, j)), sums[k]);
                }
                if (++j == p.bins[1]) j = 0, i++;
                if (i == p.bins[0]) i = 0, c++;
            }
            return;
        }
#pragma unroll 1
        for (u32 rows_left = rows; rows_left; rows_left &= rows_left - 1) {
#pragma unroll 1
            for (u32 columns_left = columns; columns_left; columns_left &= columns_left - 1) {
                int i = __ffs(rows_left) - 1, j = __ffs(columns_left) - 1;
                i64 at = p.pooled.at(roi, channel, first_row + i, first_column + j), step = p.pooled.strides[1];
                if (KIND == MAXIMUM) {
                    for (int k = 0; k < THREAD_CHANNELS; k++) {
                        i64 place = p.argmax.at(roi, channel + k, first_row + i, first_column + j);
                        if (k < count && element<int>(p.argmax, place) == y * level.size[1] + x) sums[k] += Access<T>::get(p.pooled, at + k * step);
                    }
                    continue;
                }
                F grads[THREAD_CHANNELS] = {}, both = down[i] * across[j];
                for (int k = 0; k < THREAD_CHANNELS; k += 4) {
                    if (k < count) Access<T>::get_four(p.pooled, at + k * step, step, count - k, grads + k);
                }
                for (int k = 0; k < THREAD_CHANNELS; k++) sums[k] = fma(both, grads[k], sums[k]);
            }
        }
    };

#pragma unroll 1
    for (i64 first = 0; first < p.rois; first += BLOCK) {
        bool is_hit = false;
        if (first + threadIdx.x < p.rois) {
            Window window = windows(p)[first + threadIdx.x];
            is_hit = window.level == level_index && window.image == image && window.spans[0].first - top < TILE &&
                     window.spans[0].end > top && window.spans[1].first - left < TILE && window.spans[1].end > left;
        }
        u32 mask = __ballot_sync(~0u, is_hit);
        __syncthreads();
        if (threadIdx.x % 32 == 0) hits[threadIdx.x / 32] = mask;
        __syncthreads();
#pragma unroll 1
        for (int warp = 0; warp < BLOCK / 32; warp++) {
#pragma unroll 1
            for (u32 remaining = hits[warp]; remaining; remaining &= remaining - 1) {
#pragma unroll 1
                for (i64 first_row = 0; first_row < p.bins[0]; first_row += BINS) {
#pragma unroll 1
                    for (i64 first_column = 0; first_column < p.bins[1]; first_column += BINS) {
                        add_bins(first + 32 * warp + __ffs(remaining) - 1, first_row, first_column);
                    }
                }
            }
        }
    }
    for (int k = 0; k < THREAD_CHANNELS; k += 4) {
        if (k < count) Access<T>::set_four(level.map, level.map.at(image, channel + k, y, x), count - k, sums + k);
    }
}

template <class T> DEVICE void roi_gather_linear(const RoiParams& p) { roi_gather<T, LINEAR>(p); }
template <class T> DEVICE void roi_gather_parts(const RoiParams& p) { roi_gather<T, POSITION_SENSITIVE>(p); }
template <class T> DEVICE void roi_gather_max(const RoiParams& p) { roi_gather<T, MAXIMUM>(p); }
FOR_EACH_ACCESS(roi_gather_linear, RoiParams)
FOR_EACH_ACCESS(roi_gather_parts, RoiParams)
FOR_EACH_ACCESS(roi_gather_max, RoiParams)
