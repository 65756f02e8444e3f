// What a scatter works out about the boxes first, once for all channels.
//
// The RoIs of each image get consecutive slots. Their order varies from run to run, which sums in fixed point do not show.
// A line is a row or a column of bins. Each array below has the slots last, so that neighbouring threads read neighbours.
#pragma once
#include "roi.cuh"

EXPORT constexpr int COUNTING_THREADS = 1024;
EXPORT constexpr int GROUP_TAPS = 4;

EXPORT struct RoiScatterParams {
    RoiParams pooling;
    char* slots;    // `Slots` for each image
    char* ranks;    // a `Rank` for each RoI
    char* rois;     // for each slot, a `u32`: its RoI
    char* spans;    // for each line and slot, a `Span`. Under `MAX` there is one line, which stands for all rows
    char* axes;     // under `SAMPLED`, an `Axis` for each axis and slot,
    char* tallies;  // a `TapTally` for each line and slot,
    char* taps;     // and `tap_groups` of `Taps` for each line and slot
    i64 tap_groups;
    i64 tile[2], tiles[2];  // along each axis: the pixels that a block owns, and how many such tiles cover the map
};

struct __align__(8) Slots { u32 first, count; };
// A RoI's place among those of its image. An image of -1 stands for a bad index.
struct __align__(8) Rank { int image; u32 nth; };
struct __align__(8) StoredSpan { Span pixels; };
// Pixels that a line reads, each with the weight of all its samples together. A pixel of -1 stands for none.
struct __align__(16) Taps { int pixels[GROUP_TAPS]; float weights[GROUP_TAPS]; };
// If there are more `groups` than `tap_groups`, the rest are not stored.
struct __align__(8) TapTally { u32 groups; float heaviest; };

EXPORT_BYTES(SLOTS_BYTES, sizeof(Slots));
EXPORT_BYTES(RANK_BYTES, sizeof(Rank));
EXPORT_BYTES(SPAN_BYTES, sizeof(StoredSpan));
EXPORT_BYTES(AXIS_BYTES, sizeof(Axis));
EXPORT_BYTES(TAPS_BYTES, sizeof(Taps));
EXPORT_BYTES(TALLY_BYTES, sizeof(TapTally));

template <class T> DEVICE T* row_of(const RoiScatterParams& params, char* array, i64 row = 0) {
    return reinterpret_cast<T*>(array) + row * params.pooling.rois;
}

// The work of one block. RoIAlign's `roi_lists` could do it too, but it keeps an order that only sums of floats need, and
// for that it needs cleared memory and a barrier for every 1,024 RoIs. Nor can this serve there, as its order varies.
DEVICE void share_out_slots(const RoiScatterParams& params) {
    const RoiParams& p = params.pooling;
    Slots* slots = row_of<Slots>(params, params.slots);
    __shared__ u32 taken;
    if (threadIdx.x == 0) taken = 0;
#pragma unroll 1
    for (u32 image = threadIdx.x; image < p.images; image += COUNTING_THREADS) slots[image].count = 0;
    __syncthreads();
#pragma unroll 1
    for (u32 roi = threadIdx.x; roi < p.rois; roi += COUNTING_THREADS) {
        const double index = box_number(p.boxes, p.index_columns, roi, 0);
        const int image = is_index(index, p.images) ? int(index) : -1;
        row_of<Rank>(params, params.ranks)[roi] = {image, image < 0 ? 0 : atomicAdd(&slots[image].count, 1u)};
    }
    __syncthreads();
#pragma unroll 1
    for (u32 image = threadIdx.x; image < p.images; image += COUNTING_THREADS) slots[image].first = atomicAdd(&taken, slots[image].count);
}

DEVICE void list_taps(const RoiScatterParams& params, const Axis& axis, i64 bin, Span pixels, i64 line, u32 slot) {
    // With a floor under the heaviest weight, a gradient that is scaled by its inverse stays finite.
    TapTally tally = {0, 1e-18f};
    Taps group = {};
    int filled = 0;
    auto push = [&](int pixel, float share) {
        for (int k = GROUP_TAPS - 1; k; k--) group.pixels[k] = filled ? group.pixels[k - 1] : -1, group.weights[k] = filled ? group.weights[k - 1] : 0;
        group.pixels[0] = pixel, group.weights[0] = share, filled++;
    };
#pragma unroll 1
    for (int pixel = pixels.first; pixel < pixels.end; pixel++) {
        const float share = weight<float>(axis, bin, pixel);
        if (share != 0) push(pixel, share), tally.heaviest = fmaxf(tally.heaviest, share);
        if (filled == GROUP_TAPS || (filled && pixel == pixels.end - 1)) {
            if (tally.groups < params.tap_groups) row_of<Taps>(params, params.taps, line * params.tap_groups + tally.groups)[slot] = group;
            tally.groups++, filled = 0;
        }
    }
    row_of<TapTally>(params, params.tallies, line)[slot] = tally;
}

// A thread for each axis of each RoI, or under `MAX` for its rows alone. Listing taps takes longer, so under `SAMPLED`
// there is a thread for each line.
template <Rule RULE> DEVICE void describe_lines(const RoiScatterParams& params) {
    const RoiParams& p = params.pooling;
    // These leave less for the driver to compile.
    __builtin_assume(p.rule == RULE), __builtin_assume(p.level_count == 1);
    i64 nth = thread_index();
    const u32 row = peel(nth, p.rois), side = nth >= (RULE == SAMPLED ? p.bins[0] : 1);
    if (nth >= (RULE == SAMPLED ? p.bins[0] + p.bins[1] : RULE == MEAN ? 2 : 1)) return;
    const Rank rank = row_of<Rank>(params, params.ranks)[row];
    if (rank.image < 0) return;
    const u32 slot = row_of<Slots>(params, params.slots)[rank.image].first + rank.nth;
    const Roi roi = read_roi(p, row, side);
    if (nth == 0) row_of<u32>(params, params.rois)[slot] = row;
    auto pixels_of = [&](i64 bin) { return roi.image < 0 ? Span{0, 0} : span(RULE, roi.axis, bin); };
    if constexpr (RULE == SAMPLED) {
        const i64 bin = nth - side * p.bins[0];
        const Span pixels = pixels_of(bin);
        if (bin == 0) row_of<Axis>(params, params.axes, side)[slot] = roi.axis;
        row_of<StoredSpan>(params, params.spans, nth)[slot] = {pixels};
        list_taps(params, roi.axis, bin, pixels, nth, slot);
    } else {
        Span hull = {roi.axis.size, 0};
#pragma unroll 1
        for (i64 bin = 0; bin < p.bins[side]; bin++) {
            const Span pixels = pixels_of(bin);
            if (RULE == MEAN) row_of<StoredSpan>(params, params.spans, side * p.bins[0] + bin)[slot] = {pixels};
            else if (pixels.first < pixels.end) hull = {min(hull.first, pixels.first), max(hull.end, pixels.end)};
        }
        if (RULE == MAX) row_of<StoredSpan>(params, params.spans)[slot] = {hull};
    }
}
