// Finds each image's best candidates for multi-class NMS, without sorting or even holding them all.
//
// One pass of the whole GPU lists the candidates that pass the threshold, in any order. An image's block then takes them
// a shortlist at a time: it finds by radix the rank at which the shortlist would be full, and sorts those before it.
// If more passed than the list holds, the block reads the scores themselves.
#pragma once
#include "ranking.cuh"

// A block of so many threads makes a shortlist of at most so many candidates, and has so many bins for a digit.
EXPORT constexpr int SHORTLIST = 1024;
constexpr int DIGIT_BITS = 10;
// The scores that a thread of the first pass reads, unless it takes a box's best.
EXPORT constexpr int DEPTH = 32;

// Their ids are `box * classes + class`.
EXPORT struct Candidates {
    Tensor scores;  // [image][box][class]
    i64 count, classes, best_class_only;
    i64 lanes_are_classes;  // whether neighbouring threads go along that axis
    double threshold;       // NaN if there is none
    i64 capacity;
    u64* keys;    // [image][capacity]
    u32* ids;     // likewise
    u32* passed;  // [image], zero at first

    DEVICE u32 across() const { return u32(lanes_are_classes ? classes : count); }
    DEVICE u32 deep() const { return u32(best_class_only ? 1 : lanes_are_classes ? count : classes); }

    // The one that is `lane` places across, and `step` places deep.
    DEVICE Rank read(u32 image, u32 lane, u32 step) const {
        u32 box = lanes_are_classes ? step : lane, label = lanes_are_classes ? lane : step;
        const i64 first = scores.at(image, box, label);
        const u32 rivals = best_class_only ? u32(classes) : 1;
        double best = 0;
#pragma unroll 1
        for (u32 other = 0; other < rivals; other++) {
            const double rival = load_number(scores, first + other * scores.strides[2]);
            if (other == 0) best = rival;
            else if (best == best && !(rival <= best)) best = rival, label = other;
        }
        return {make_key(best, threshold), box * u32(classes) + label};
    }
};

// Which of `steps` scores may pass. Nearly all of the first pass is this loop.
template <class T> DEVICE u32 above(const T* score, i64 stride, u32 steps, float threshold) {
    u32 bits = 0;
#pragma unroll 4
    for (u32 step = 0; step < steps; step++, score += stride) bits |= u32(float(*score) > threshold) << step;
    return bits;
}

// Each image has whole blocks.
DEVICE void list_candidates(const Candidates& c, u32 blocks_per_image) {
    __shared__ u32 in_block, start;
    if (threadIdx.x == 0) in_block = 0;
    __syncthreads();
    u32 image = blockIdx.x, run = peel(image, blocks_per_image) * BLOCK + threadIdx.x;
    const u32 lane = peel(run, c.across());
    const u32 steps = u64(run) * DEPTH < c.deep() ? min(c.deep() - run * DEPTH, u32(DEPTH)) : 0;
    u32 bits = u32((1ull << steps) - 1);
    if (!c.best_class_only && c.threshold == c.threshold && c.scores.dtype <= F32) {
        // The threshold was rounded to the dtype of the scores, so a float holds it.
        const i64 stride = c.scores.strides[c.lanes_are_classes ? 1 : 2];
        const i64 at = c.scores.at(image) + lane * c.scores.strides[c.lanes_are_classes ? 2 : 1] + i64(run) * DEPTH * stride;
        bits = c.scores.dtype == F32   ? above(&element<float>(c.scores, at), stride, steps, float(c.threshold))
               : c.scores.dtype == F16 ? above(&element<Half>(c.scores, at), stride, steps, float(c.threshold))
                                       : above(&element<Bfloat>(c.scores, at), stride, steps, float(c.threshold));
    } else if (c.threshold == c.threshold) {
#pragma unroll 1
        for (u32 step = 0; step < steps; step++) bits ^= u32(c.read(image, lane, run * DEPTH + step).key == FAILED) << step;
    }
    u32 place = bits ? atomicAdd(&in_block, __popc(bits)) : 0;
    __syncthreads();
    if (threadIdx.x == 0 && in_block) start = atomicAdd(&c.passed[image], in_block);
    __syncthreads();
    if (!bits) return;
#pragma unroll 1
    for (place += start; bits && place < c.capacity; bits &= bits - 1, place++) {
        const Rank rank = c.read(image, lane, run * DEPTH + __ffs(bits) - 1);
        c.keys[image * c.capacity + place] = rank.key, c.ids[image * c.capacity + place] = rank.id;
    }
}

// In shared memory.
struct Shortlist {
    Run<SHORTLIST> run;
    u32 len, of_warps[SHORTLIST / 32], chosen_bin, before_bin;

    // Lists the best of the `left` candidates that rank `from` or later, in order, and moves `from` past them.
    DEVICE int fill(const Candidates& c, u32 image, Rank& from, u32 left) {
        // The bins are not needed at the same time as the ids.
        u32* bins = run.ids;
        const u32 passed = c.passed[image], total = passed <= c.capacity ? passed : c.across() * c.deep();
        // The digits of `end` are found from the top. `known` has their bits, and `before` candidates precede it.
        Rank end = {left <= SHORTLIST ? FAILED : 0, 0}, known = {0, 0};
        u32 before = left <= SHORTLIST ? SHORTLIST : 0;
#pragma unroll 1
        for (int bit = 96;;) {
            const bool collects = before >= SHORTLIST / 2;
            bit = max(bit - DIGIT_BITS, bit > 32 ? 32 : 0);
            bins[threadIdx.x] = 0;
            if (threadIdx.x == 0) len = 0;
            __syncthreads();
#pragma unroll 1
            for (u64 nth = threadIdx.x; nth < total; nth += SHORTLIST) {
                u32 step = u32(nth);
                Rank rank;
                if (passed <= c.capacity) {
                    rank = {c.keys[image * c.capacity + nth], c.ids[image * c.capacity + nth]};
                } else {
                    const u32 lane = peel(step, c.across());
                    rank = c.read(image, lane, step);
                }
                if (rank.key == FAILED || rank < from) continue;
                if (collects) {
                    if (rank < end) run.set(atomicAdd(&len, 1), rank);
                } else if ((rank.key & known.key) == end.key && (rank.id & known.id) == end.id) {
                    atomicAdd(&bins[(bit >= 32 ? u32(rank.key >> (bit - 32)) : rank.id >> bit) % SHORTLIST], 1);
                }
            }
            __syncthreads();
            if (collects) break;
            choose_bin(bins[threadIdx.x], before);
            before = before_bin;
            if (bit >= 32) end.key |= u64(chosen_bin) << (bit - 32), known.key = ~0ull << (bit - 32);
            else end.id |= chosen_bin << bit, known.id = ~0u << bit;
        }
        const int count = len;
        run.sort(count);
        from = end;
        return count;
    }

    // Finds the bin in which the shortlist would overflow. Each thread brings the count of one.
    DEVICE void choose_bin(u32 in_bin, u32 before) {
        u32 through = in_bin;
        for (int gap = 1; gap < 32; gap *= 2) {
            const u32 earlier = __shfl_up_sync(~0u, through, gap);
            if (threadIdx.x % 32 >= gap) through += earlier;
        }
        if (threadIdx.x % 32 == 31) of_warps[threadIdx.x / 32] = through;
        __syncthreads();
        through += before;
#pragma unroll 1
        for (u32 warp = 0; warp < threadIdx.x / 32; warp++) through += of_warps[warp];
        if (through > SHORTLIST && through - in_bin <= SHORTLIST) chosen_bin = threadIdx.x, before_bin = through - in_bin;
        __syncthreads();
    }
};
