// Task-aligned assignment, by the arithmetic of `rust_src/ops/assign/`.
//
// A warp serves one object, and walks its candidates again whenever it needs them, so none is stored. Warps meet only
// at the points, through atomics whose outcome does not depend on their order. There are five launches:
//
// 1. `assign_bound` takes the box around every 32 points, so that a walk can pass over most of them.
// 2. `assign_claim` marks each object's best candidates, and the largest overlap at each point.
// 3. `assign_contest` finds the first object that has that overlap, at points with several claims.
// 4. `assign_keep` ranks the points that each object has won, and notes its best overlap and alignment.
// 5. `assign_write` scales each alignment by those.
#include "gaussian.cuh"
#include "upright.cuh"

// It starts as zeros. Objects are stored inverted, so that the largest is the first, and 0 is none.
struct Tally {
    u64 largest_overlap;  // the bits of a double that is not negative, which sort as it does
    double alignment;  // with the match
    u32 claims, claimant, closest, match;
};
EXPORT_BYTES(TALLY_BYTES, sizeof(Tally));

struct Bounds { double low[2], high[2]; };
EXPORT_BYTES(BOUNDS_BYTES, sizeof(Bounds));

struct Best { double overlap, alignment; };
EXPORT_BYTES(BEST_BYTES, sizeof(Best));

EXPORT struct AssignParams {
    Tensor scores, boxes, points, truth, labels, regions, pairs, overlaps, matches, targets;
    i64 images, point_count, classes, objects, pair_count, is_listed;
    i64 metric, top_k, final_k, claims_only_positive, keeps_only_positive;
    double alpha, beta, eps;
    Bounds* bounds;
    Tally* tallies;
    Best* bests;
    u32* is_spoilt;  // for each image
};

constexpr u32 NO_POINT = ~0u;

struct Candidate {
    double alignment, overlap;
    u32 point;

    static DEVICE Candidate none() { return {-1, 0, NO_POINT}; }
    DEVICE bool is_before(const Candidate& other) const { return alignment > other.alignment || (alignment == other.alignment && point < other.point); }
    DEVICE Candidate of_lane(u32 lane) const { return {__shfl_sync(~0u, alignment, lane), __shfl_sync(~0u, overlap, lane), __shfl_sync(~0u, point, lane)}; }
};

DEVICE double log_of_power(double base, double exponent) { return exponent == 0 ? 0 : exponent * logarithm(base); }
DEVICE double coordinate(const AssignParams& p, i64 point, int axis) { return load_number(p.points, p.points.at(point, axis)); }

DEVICE double largest_in_warp(double value) {
    for (int step = 16; step; step /= 2) value = at_least(value, __shfl_xor_sync(~0u, value, step));
    return value;
}

DEVICE bool are_five_finite(const Tensor& boxes, i64 at) {
    bool all = true;
#pragma unroll 1
    for (int k = 0; k < 5; k++) all &= is_finite(load_number(boxes, at + k * boxes.strides[2]));
    return all;
}

// The object of this thread's warp. Every lane must call each of the methods that take a function.
template <class F> struct Object {
    const AssignParams& p;
    const u32 lane = threadIdx.x % 32;
    i64 image, index;
    double label = -1;

    DEVICE Object(const AssignParams& p) : p(p) {
        image = thread_index() / 32, index = peel(image, p.objects);
        if (image < p.images) label = load_number(p.labels, p.labels.at(image, index));
    }

    DEVICE bool is_absent() const { return label == -1; }
    DEVICE u32 mark() const { return ~u32(index); }
    DEVICE Tally& tally(u32 point) const { return p.tallies[image * p.point_count + point]; }

    // The first row of `pairs` that is not of an object before `object`.
    DEVICE i64 first_pair(i64 object) const {
        i64 low = 0, high = p.pair_count;
        while (low < high) {
            const i64 middle = (low + high) / 2;
            const double its_image = load_number(p.pairs, p.pairs.at(middle, 0));
            if (its_image < image || (its_image == image && load_number(p.pairs, p.pairs.at(middle, 1)) < object)) low = middle + 1;
            else high = middle;
        }
        return low;
    }

    DEVICE F measure(u32 point) const {
        const i64 own = p.truth.at(image, index), other = p.boxes.at(image, point);
        if (p.metric != PROBIOU)
            return UprightPair<F>{UprightBox<F>::read(p.truth, own, XYXY, p.metric), UprightBox<F>::read(p.boxes, other, XYXY, p.metric)}.value(p.metric, false);
        if (!(are_five_finite(p.truth, own) && are_five_finite(p.boxes, other))) return not_a_number<F>();
        return F(probiou(RotatedBox::read(p.truth, own, p.truth.strides[2]), RotatedBox::read(p.boxes, other, p.boxes.strides[2])));
    }

    // `row` is the pair's, if the caller has listed them. NaN becomes infinity, which ranks first.
    DEVICE Candidate candidate(u32 point, i64 row) const {
        const F measured = p.is_listed ? F(load_number(p.overlaps, p.overlaps.at(row))) : measure(point);
        const F overlap = fabs(at_least(measured, F(0)));
        const F score = is_index(label, p.classes) ? load<F>(p.scores, p.scores.at(image, point, i64(label))) : not_a_number<F>();
        const F alignment = F(exponential(log_of_power(score, p.alpha) + log_of_power(overlap, p.beta)));
        return {is_finite(overlap) ? at_most(infinity<F>(), alignment) : infinity<F>(), at_most(infinity<F>(), overlap), point};
    }

    // Calls `visit` in all lanes at once, each with a candidate whose point `is_wanted`, or with none.
    template <class Wanted, class Visit> DEVICE void walk(Wanted is_wanted, Visit visit) const {
        // A step is 32 rows of `pairs`, or a group of 32 points.
        i64 start = 0, end = 0;
        RotatedBox turned = {};
        double corners[4] = {};
        if (p.is_listed) {
            start = first_pair(index), end = first_pair(index + 1);
        } else if (p.metric == PROBIOU) {
            turned = RotatedBox::read(p.regions, p.regions.at(image, index), p.regions.strides[2]), end = p.point_count;
            const double reach = (turned.half_width + turned.half_height) * (1 + 1e-9) + 1e-15 * (fabs(turned.x) + fabs(turned.y));
            corners[0] = turned.x - reach, corners[1] = turned.y - reach, corners[2] = turned.x + reach, corners[3] = turned.y + reach;
        } else {
            read_numbers(p.regions, p.regions.at(image, index), p.regions.strides[2], corners), end = p.point_count;
        }
        auto meets = [&](const Bounds& b) { return b.high[0] > corners[0] && b.high[1] > corners[1] && b.low[0] < corners[2] && b.low[1] < corners[3]; };
        for (; start < end; start += 32 * 32) {
            const bool is_worth_a_step = start + 32 * lane < end && (p.is_listed || meets(p.bounds[start / 32 + lane]));
            for (u32 steps = __ballot_sync(~0u, is_worth_a_step); steps; steps &= steps - 1) {
                const i64 row = start + 32 * (__ffs(steps) - 1) + lane;
                u32 point = NO_POINT;
                if (row < end && p.is_listed) {
                    const double listed = load_number(p.pairs, p.pairs.at(row, 2));
                    if (is_index(listed, p.point_count)) point = u32(listed);
                } else if (row < end) {
                    const double x = coordinate(p, row, 0), y = coordinate(p, row, 1);
                    if (p.metric == PROBIOU ? turned.holds(x, y) : meets({{x, y}, {x, y}})) point = u32(row);
                }
                visit(point != NO_POINT && is_wanted(point) ? candidate(point, row) : Candidate::none());
            }
        }
    }

    // Calls `take` in all lanes at once, with the best `count` of the wanted candidates, from the best on. Each walk
    // finds the next 32, which the lanes hold in order. `note` sees every candidate of the first walk.
    template <class Wanted, class Note, class Take> DEVICE void rank(i64 count, bool only_positive, Wanted is_wanted, Note note, Take take) const {
        Candidate last_taken = {};
        for (i64 taken = 0; taken < count; taken += 32) {
            const u32 last_lane = u32(at_most(count - taken, 32ll)) - 1;
            Candidate held = Candidate::none();
            walk(is_wanted, [&](const Candidate& found) {
                if (!taken && found.point != NO_POINT) note(found);
                const bool is_open = (!taken || last_taken.is_before(found)) && (found.alignment > 0 || !only_positive);
                const Candidate worst = held.of_lane(last_lane);
                for (u32 better = __ballot_sync(~0u, is_open && found.is_before(worst)); better; better &= better - 1) {
                    const Candidate entering = found.of_lane(__ffs(better) - 1), above = held.of_lane(lane ? lane - 1 : 0);
                    if (entering.is_before(held)) held = lane && entering.is_before(above) ? above : entering;
                }
            });
            take(lane <= last_lane ? held : Candidate::none());
            last_taken = held.of_lane(31);
            if (last_taken.point == NO_POINT) break;
        }
    }
};

KERNEL(BLOCK) assign_bound(const AssignParams p) {
    const i64 point = thread_index();
    Bounds bounds;
    for (int axis = 0; axis < 2; axis++) {
        const double value = point < p.point_count ? coordinate(p, point, axis) : not_a_number<double>();
        bounds.low[axis] = -largest_in_warp(at_least(-infinity<double>(), -value));
        bounds.high[axis] = largest_in_warp(at_least(-infinity<double>(), value));
    }
    if (point < p.point_count && point % 32 == 0) p.bounds[point / 32] = bounds;
}

template <class F> DEVICE void assign_claim(const AssignParams& p) {
    const Object<F> object(p);
    if (object.is_absent()) return;
    // Without a wait, this is the only way to report a label that is no class.
    if (!is_index(object.label, p.classes)) atomicMax(p.is_spoilt + object.image, 1u);
    auto note = [&](const Candidate& found) {
        atomicMax(&object.tally(found.point).largest_overlap, u64(__double_as_longlong(found.overlap)));
        if (!is_finite(found.alignment)) atomicMax(p.is_spoilt + object.image, 1u);
    };
    object.rank(p.top_k, p.claims_only_positive, [](u32) { return true; }, note, [&](const Candidate& best) {
        if (best.point == NO_POINT) return;
        atomicAdd(&object.tally(best.point).claims, 1u);
        atomicMax(&object.tally(best.point).claimant, object.mark());
    });
}

template <class F> DEVICE void assign_contest(const AssignParams& p) {
    const Object<F> object(p);
    if (object.is_absent()) return;
    object.walk([&](u32 point) { return object.tally(point).claims > 1; }, [&](const Candidate& found) {
        if (found.point != NO_POINT && object.tally(found.point).largest_overlap == u64(__double_as_longlong(found.overlap)))
            atomicMax(&object.tally(found.point).closest, object.mark());
    });
}

template <class F> DEVICE void assign_keep(const AssignParams& p) {
    const Object<F> object(p);
    if (object.is_absent()) return;
    auto is_won = [&](u32 point) {
        const Tally& tally = object.tally(point);
        return (tally.claims > 1 ? tally.closest : tally.claimant) == object.mark();
    };
    double overlap = 0, alignment = 0;
    object.rank(p.final_k, p.keeps_only_positive, is_won, [](const Candidate&) {}, [&](const Candidate& kept) {
        overlap = at_least(overlap, largest_in_warp(kept.overlap)), alignment = at_least(alignment, largest_in_warp(kept.alignment));
        if (kept.point != NO_POINT) object.tally(kept.point).match = object.mark(), object.tally(kept.point).alignment = kept.alignment;
    });
    if (object.lane == 0) p.bests[object.image * p.objects + object.index] = {overlap, alignment};
}

KERNEL(BLOCK) assign_write(const AssignParams p) {
    i64 image = thread_index();
    const i64 point = peel(image, p.point_count);
    if (image >= p.images) return;
    const Tally tally = p.tallies[thread_index()];
    const i64 object = int(~tally.match);
    double target = 0;
    if (object >= 0) {
        const Best best = p.bests[image * p.objects + object];
        const double divisor = best.alignment + p.eps;
        target = (divisor > 0 ? tally.alignment / divisor : 0) * best.overlap;
    }
    element<i64>(p.matches, p.matches.at(image, point)) = object;
    store(p.targets, p.targets.at(image, point), p.is_spoilt[image] ? not_a_number<double>() : target);
}

FOR_EACH_REAL(assign_claim, BLOCK, AssignParams)
FOR_EACH_REAL(assign_contest, BLOCK, AssignParams)
FOR_EACH_REAL(assign_keep, BLOCK, AssignParams)
