// NMS in linear memory.
//
// The ranking is taken a chunk at a time: `nms_compare` tests the chunk against the boxes kept so far and against
// itself, and `nms_resolve` walks it in order, 64 boxes at a step.
// Once `max_output` boxes are kept, the remaining launches return at once.
// If the search is not greedy, every box has a say, so `nms_compare` settles all and `nms_resolve` only counts.
#include "gaussian.cuh"
#include "nms.cuh"
#include "rotated_sketch.cuh"

EXPORT constexpr int CHUNK = 4096;
EXPORT constexpr int WORD = 64;
constexpr int WORDS = CHUNK / WORD;

EXPORT_BYTES(FLOAT_BOX_BYTES, sizeof(Box<float>));
EXPORT_BYTES(DOUBLE_BOX_BYTES, sizeof(Box<double>));

struct SketchedBox {
    Sketch sketch;
    RotatedBox exact;

    static DEVICE SketchedBox read(const Tensor& boxes, i64 at, i64 step) {
        const RotatedBox box = RotatedBox::read(boxes, at, step);
        return {Sketch::of(box), box};
    }
};
EXPORT_BYTES(SKETCHED_BOX_BYTES, sizeof(SketchedBox));

// A rotated box that is compared by ProbIoU. It has a kernel of its own, so that the others need no more registers.
struct GaussianBox : SketchedBox {};

EXPORT struct NmsParams {
    Tensor boxes, idxs;
    Ranked ranking;
    i64 count, max_output;
    Criterion criterion;
    i64 is_greedy;
    // The boxes and labels in ranked order. In a greedy search, the kept ones move to the front as their chunk is resolved.
    char* ranked;
    i64* labels;
    i64 first, shares;  // of the chunk, and of the boxes before it
    u64* overlaps;  // [WORDS][CHUNK]: the later boxes of the chunk that each would suppress
    u64* removed;   // [shares][WORDS]: the chunk's boxes that each share of the earlier ones suppresses
    u64* dropped;   // [WORDS], zero at first: if the search is not greedy, those that the chunk itself suppresses
    u64* totals;    // zero at first: the number kept, and the complement of the first row whose label is not whole
    i64* keep;

    DEVICE i64 label(i64 place) const { return idxs.data ? labels[place] : 0; }
};

// Defines the kernels `name_f32`, `name_f64` and `name_rotated` from the template `name<Shape>`.
#define FOR_EACH_SHAPE(name, threads)                                       \
    KERNEL(threads) name##_f32(const NmsParams p) { name<Box<float>>(p); }  \
    KERNEL(threads) name##_f64(const NmsParams p) { name<Box<double>>(p); } \
    KERNEL(threads) name##_rotated(const NmsParams p) { name<SketchedBox>(p); }

// The area that a box must share to suppress. A union is no smaller than the box, and the limit is lowered by more than
// rounding and underflow can move it.
template <class F> DEVICE F least_to_share(F area, const Criterion& criterion) {
    return criterion.metric == IOU ? fmax(F(criterion.threshold * (1 - 1e-5)) * area - F(1e-37), F(0)) : 0;
}

// Compares one box with others, whose `Outline`s are in shared memory. `passes` is a quick test that every box passes
// whose overlap is above a threshold of 0 or more, and `is_suppressed` decides.
template <class Shape> struct Judge;

template <class F> struct Judge<Box<F>> {
    typedef Box<F> Outline;
    Box<F> box;
    F least_shared;
    bool narrows;

    DEVICE Judge(const Box<F>& own, const Criterion& criterion)
        : box(own), least_shared(least_to_share(box.area(), criterion)), narrows(criterion.narrows()) {}

    DEVICE Outline outline(const Box<F>& other) const { return other; }

    DEVICE bool passes(const Outline other) const {
        const F width = fmin(box.x2, other.x2) - fmax(box.x1, other.x1), height = fmin(box.y2, other.y2) - fmax(box.y1, other.y1);
        return fmax(width, F(0)) * height > least_shared;
    }

    DEVICE bool is_suppressed(const Outline& other, const Box<F>&, const Criterion& criterion) const { return suppresses(box, other, criterion, narrows); }
};

// It reads the float64 boxes only for the pairs that float32 leaves in doubt.
template <bool IS_GAUSSIAN> struct RotatedJudge {
    struct Outline {
        Bounds bounds;
        Sketch sketch;
    };
    const RotatedBox& exact;
    float threshold, stretch;
    Outline box;
    float least_shared;

    DEVICE RotatedJudge(const SketchedBox& own, const Criterion& criterion)
        : exact(own.exact), threshold(criterion.threshold), stretch(IS_GAUSSIAN ? gaussian_stretch(criterion.threshold) : 1),
          box(outline(own)), least_shared(least_to_share(box.sketch.area(), criterion)) {}

    DEVICE Outline outline(const SketchedBox& other) const {
        const Sketch sketch = other.sketch;
        return {sketch.bounds(stretch), sketch};
    }

    DEVICE bool passes(const Outline& other) const { return box.bounds.shared_with(other.bounds) > least_shared; }

    DEVICE bool is_suppressed(const Outline& outline, const SketchedBox& other, const Criterion& criterion) const {
        bool is_above;
        if (!IS_GAUSSIAN && settles(box.sketch, Sketch(outline.sketch), criterion.metric, threshold, is_above)) return is_above;
        const RotatedBox first = exact, second = other.exact;
        return (IS_GAUSSIAN ? probiou(first, second) : overlap(first, second, criterion.metric)) > criterion.threshold;
    }
};

template <> struct Judge<SketchedBox> : RotatedJudge<false> { using RotatedJudge::RotatedJudge; };
template <> struct Judge<GaussianBox> : RotatedJudge<true> { using RotatedJudge::RotatedJudge; };

template <class Shape> DEVICE void nms_gather(const NmsParams& p) {
    i64 at = thread_index();
    if (at >= p.count) return;
    check_label(p.idxs, at, &p.totals[1]);
    const i64 row = p.ranking.order[at];
    reinterpret_cast<Shape*>(p.ranked)[at] = Shape::read(p.boxes, p.boxes.at(row, 0), p.boxes.strides[1]);
    if (p.idxs.data) p.labels[at] = load_label(p.idxs, row);
}
FOR_EACH_SHAPE(nms_gather, BLOCK)

DEVICE int chunk_len(const NmsParams& p) { return int(min(p.count - p.first, i64(CHUNK))); }
DEVICE bool is_finished(const NmsParams& p) { return p.totals[0] >= p.max_output || !p.ranking.has_passed(p.first); }

// A block has one word of the chunk's boxes. The first `words` blocks of each compare it with another word of the
// chunk, and the rest share out the kept boxes.
template <class Shape> DEVICE void nms_compare(const NmsParams& p) {
    __shared__ typename Judge<Shape>::Outline others[WORD];
    __shared__ i64 other_labels[WORD];
    if (is_finished(p)) return;
    const Shape* ranked = reinterpret_cast<const Shape*>(p.ranked);
    const int len = chunk_len(p), words = (len + WORD - 1) / WORD, word = blockIdx.x % words, partner = blockIdx.x / words;
    const int row = word * WORD + threadIdx.x;
    if (partner < word) return;
    const Judge<Shape> judge(ranked[p.first + min(row, len - 1)], p.criterion);
    const i64 label = p.label(p.first + min(row, len - 1));
    const bool is_own_chunk = partner < words;
    const i64 end = is_own_chunk ? p.first + min((partner + 1) * WORD, len) : p.is_greedy ? p.totals[0] : p.first;
    u64 bits = 0;
#pragma unroll 1
    for (i64 start = is_own_chunk ? p.first + partner * WORD : (partner - words) * WORD; start < end; start += max(p.shares, 1ll) * WORD) {
        const i64 at = min(start + threadIdx.x, end - 1);
        others[threadIdx.x] = judge.outline(ranked[at]), other_labels[threadIdx.x] = p.label(at);
        __syncthreads();
        // Few pairs pass the quick test, and only those are worked out.
        u64 near = 0;
        if (!bits) {
#pragma unroll 1
            for (int k = 0; k < WORD; k += 16) {
                u32 passed = 0;
#pragma unroll
                for (int nth = 0; nth < 16; nth++) passed |= judge.passes(others[k + nth]) ? 1u << nth : 0;
                near |= u64(passed) << k;
            }
            if (p.criterion.threshold < 0) near = ~0ull;
        }
        if (end - start < WORD) near &= (1ull << (end - start)) - 1;
        if (partner == word) near &= ~1ull << threadIdx.x;
#pragma unroll 1
        for (; near; near &= near - 1) {
            const int k = __ffsll(near) - 1;
            // Every metric here is symmetric.
            if (other_labels[k] != label || !judge.is_suppressed(others[k], ranked[start + k], p.criterion)) continue;
            bits |= 1ull << k;
        }
        __syncthreads();
    }
    if (is_own_chunk) {
        p.overlaps[partner * CHUNK + row] = p.is_greedy ? bits : 0;
        if (bits && !p.is_greedy) atomicOr(&p.dropped[partner], bits);
    } else {
        const u32 half = __ballot_sync(~0u, bits != 0);
        if (threadIdx.x % 32 == 0) reinterpret_cast<u32*>(&p.removed[(partner - words) * WORDS + word])[threadIdx.x / 32] = half;
    }
}
FOR_EACH_SHAPE(nms_compare, WORD)
KERNEL(WORD) nms_compare_gaussian(const NmsParams p) { nms_compare<GaussianBox>(p); }

EXPORT constexpr int RESOLVERS = 1024;

// A word in shared memory, where an atomic of 64 bits would be a loop of tries.
struct __align__(8) SharedWord {
    u32 halves[2];

    DEVICE u64 get() const { return u64(halves[1]) << 32 | halves[0]; }
    DEVICE void set(u64 bits) { halves[0] = bits, halves[1] = bits >> 32; }
    DEVICE void add_atomically(u64 bits) {
        if (u32(bits)) atomicOr(&halves[0], u32(bits));
        if (bits >> 32) atomicOr(&halves[1], u32(bits >> 32));
    }
};

// One block, with sixteen threads for each word and at least one for each of `WORDS`.
template <class Shape> DEVICE void nms_resolve(const NmsParams& p) {
    __shared__ SharedWord removed[WORDS];
    __shared__ SharedWord suppressors[WORDS];  // the boxes that would suppress any of their own word
    __shared__ u64 kept[WORDS];
    __shared__ i64 kept_before[WORDS + 1];
    __shared__ u64 diagonal[CHUNK];
    if (is_finished(p)) return;
    const int len = chunk_len(p), words = (len + WORD - 1) / WORD;
    if (threadIdx.x < WORDS) {
        removed[threadIdx.x].set(p.dropped[threadIdx.x]);
        p.dropped[threadIdx.x] = 0;
    }
    if (threadIdx.x == 0) kept_before[0] = p.totals[0];
    __syncthreads();
#pragma unroll 1
    for (int at = threadIdx.x; at < p.shares * WORDS; at += blockDim.x) {
        if (at % WORDS < words) removed[at % WORDS].add_atomically(p.removed[at]);
    }
#pragma unroll 1
    for (int row = threadIdx.x; row < words * WORD; row += blockDim.x) {
        const u64 suppressed = diagonal[row] = p.overlaps[row / WORD * CHUNK + row];
        const u32 absent = __ballot_sync(~0u, row >= len || !p.ranking.has_passed(p.first + row));
        const u32 suppressing = __ballot_sync(~0u, suppressed != 0);
        if (row % 32) continue;
        removed[row / WORD].add_atomically(u64(absent) << row % WORD);
        suppressors[row / WORD].halves[row % WORD / 32] = suppressing;
    }

    // Sixteen threads share each later word, four rows apiece. They read a step ahead, so that no step waits for memory.
    const int later = threadIdx.x / 16, first_row = threadIdx.x % 16;
    u64 next_rows[4];
    auto read_rows = [&](int word) {
        for (int k = 0; k < 4; k++) next_rows[k] = later > word && later < words ? p.overlaps[later * CHUNK + word * WORD + first_row + 16 * k] : 0;
    };
    read_rows(0);
#pragma unroll 1
    for (int word = 0; word < words; word++) {
        u64 rows[4];
        for (int k = 0; k < 4; k++) rows[k] = next_rows[k];
        read_rows(word + 1);
        __syncthreads();
        if (threadIdx.x == 0) {
            u64 alive = ~removed[word].get();
#pragma unroll 1
            for (u64 left = alive & suppressors[word].get(); left; left &= (left - 1) & alive) alive &= ~diagonal[word * WORD + __ffsll(left) - 1];
            kept[word] = alive, kept_before[word + 1] = kept_before[word] + __popcll(alive);
        }
        __syncthreads();
        u64 bits = 0;
        for (int k = 0; k < 4; k++) if (kept[word] >> (first_row + 16 * k) & 1) bits |= rows[k];
        if (bits) removed[later].add_atomically(bits);
    }

    // Kept boxes only move towards the front, so a batch overwrites nothing that a later one has yet to read.
    Shape* ranked = reinterpret_cast<Shape*>(p.ranked);
    const bool moves = p.is_greedy && p.first + len < p.count;
#pragma unroll 1
    for (int start = 0; start < len; start += blockDim.x) {
        int row = start + threadIdx.x;
        bool is_kept = row < len && kept[row / WORD] >> row % WORD & 1;
        Shape box = {};
        i64 label = 0;
        if (is_kept && moves) box = ranked[p.first + row], label = p.label(p.first + row);
        __syncthreads();
        if (!is_kept) continue;
        i64 place = kept_before[row / WORD] + __popcll(kept[row / WORD] & (1ull << row % WORD) - 1);
        if (place >= p.max_output) continue;
        if (moves) ranked[place] = box;
        if (moves && p.idxs.data) p.labels[place] = label;
        p.keep[place] = p.ranking.order[p.first + row];
    }
    if (threadIdx.x == 0) p.totals[0] = min(kept_before[words], p.max_output);
}
FOR_EACH_SHAPE(nms_resolve, RESOLVERS)
