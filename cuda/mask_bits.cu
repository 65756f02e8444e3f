// `masks_to_boxes`, `mask_iou` and `mask_nms`, on one bit for each pixel.
//
// `mask_pack` reads each mask once, and gives its bits, row after row with no padding, with its bounds and its area.
// A team of threads then counts the bits that two masks share, if their bounds meet, over the rows that both reach.
// A mask has fewer than 2^31 pixels, so positions within it are 32-bit.
#include "metric.cuh"
#include "nms.cuh"

// Bits are counted, and bytes are packed, sixteen bytes at a time.
struct __align__(16) Vector { u32 words[4]; };
EXPORT constexpr int VECTOR_PIXELS = 128;
EXPORT constexpr int BLOCK_PIXELS = 32 * BLOCK;

// Zeros are an empty mask, and every edge grows by `atomicMax`: the near ones are held as their complements.
struct __align__(16) Extent {
    u32 not_left, not_top, right, bottom;  // the far edges are one past the end
    u32 area;
    u32 is_refused;  // whether it has a value that should be whole and not negative, and is not
};
EXPORT_BYTES(EXTENT_BYTES, sizeof(Extent));

EXPORT struct Packed {
    Vector* bits;     // [count][vectors], or null if only the extents are wanted
    Extent* extents;  // [count]
    i64 count, width, vectors;
};

EXPORT struct PackParams {
    Tensor masks;
    Packed packed;
    Extent* parts;  // [count][parts_per_mask]: one for each block
    i64 parts_per_mask, pixels;
    i64 is_dense;   // whether each mask's pixels are adjacent, row after row
    // A pixel is inside if its element has any of these bits, or if its bits are in either run: a first number and a length.
    i64 any_of, runs[2][2];
    i64 must_be_whole;
};

// One bit for each byte that is not 0.
DEVICE u32 nonzero_bytes(const Vector vector) {
    u32 bits = 0;
    for (int k = 0; k < 4; k++) {
        const u32 word = vector.words[k], tops = ((word & 0x7f7f7f7f) + 0x7f7f7f7f | word) & 0x80808080;
        // The product moves the four top bits next to each other.
        bits |= tops * 0x00204081 >> 28 << 4 * k;
    }
    return bits;
}

// The bits of the 32 bytes from `first` on of a dense mask, whose start is `skew` bytes after that of a vector.
// The warp reads its 1,024 bytes as neighbouring vectors, and each lane then collects the two or three that it needs.
DEVICE u32 pack_bytes(const unsigned char* mask, u32 first, u32 skew) {
    const u32 lane = threadIdx.x % 32;
    const Vector* vectors = reinterpret_cast<const Vector*>(mask + (first - 32 * lane - skew));
    const u32 halves = nonzero_bytes(vectors[lane]) | nonzero_bytes(vectors[32 + lane]) << 16;
    auto of_vector = [&](u32 nth) { return __shfl_sync(~0u, halves, nth % 32) >> nth / 32 % 2 * 16 & 0xffff; };
    const u32 bits = of_vector(2 * lane) | of_vector(2 * lane + 1) << 16;
    if (!skew) return bits;
    u32 next = of_vector(2 * lane + 2);
    if (lane == 31) next = nonzero_bytes(vectors[64]);
    return bits >> skew | next << 32 - skew;
}

template <class T> DEVICE bool is_inside(const PackParams& p, T bits) {
    return (bits & T(p.any_of)) != 0 || T(bits - T(p.runs[0][0])) < T(p.runs[0][1]) || T(bits - T(p.runs[1][0])) < T(p.runs[1][1]);
}

// Of the bits of a float.
template <class T> DEVICE bool is_whole(T bits, i64 dtype) {
    auto holds = [](auto value) { return value >= 0 && value - floor(value) == 0; };
    if constexpr (sizeof(T) == 8) return holds(__longlong_as_double(bits));
    Half half;
    half.bits = bits;
    return holds(dtype == F16 ? float(half) : __uint_as_float(u32(bits) << 8 * (4 - sizeof(T)) % 32));
}

// The same for any mask. The warp reads the pixels of each of its lanes in turn, so that its reads are neighbours.
template <class T> DEVICE u32 pack_by_votes(const PackParams& p, const T* mask, u32 first, Extent& extent) {
    const u32 lane = threadIdx.x % 32, start = first - 32 * lane + lane;
    u32 bits = 0;
#pragma unroll 1
    for (u32 turn = 0; turn < 32 && start - lane + 32 * turn < u32(p.pixels); turn += 8) {
        T values[8];
#pragma unroll
        for (int k = 0; k < 8; k++) {
            const u32 at = start + 32 * (turn + k);
            i64 offset = at;
            if (!p.is_dense) {
                u32 y = at, x = peel(y, u32(p.packed.width));
                offset = p.masks.at(0, y, x);
            }
            values[k] = at < u32(p.pixels) ? mask[offset] : 0;
        }
#pragma unroll
        for (int k = 0; k < 8; k++) {
            const u32 votes = __ballot_sync(~0u, is_inside(p, values[k]) && start + 32 * (turn + k) < u32(p.pixels));
            if (sizeof(T) > 1 && p.must_be_whole && votes && !is_whole(values[k], p.masks.dtype)) atomicOr(&extent.is_refused, 1u);
            if (lane == turn + k) bits = votes;
        }
    }
    return bits;
}

DEVICE void widen(Extent& extent, const Extent& by) {
    atomicMax(&extent.not_left, by.not_left), atomicMax(&extent.not_top, by.not_top);
    atomicMax(&extent.right, by.right), atomicMax(&extent.bottom, by.bottom);
    atomicAdd(&extent.area, by.area);
    if (by.is_refused) atomicOr(&extent.is_refused, 1u);
}

// The extent of `bits`, not all 0, which are the pixels from `first` on.
DEVICE Extent extent_of(u32 bits, u32 first, u32 width) {
    const u32 area = __popc(bits), lowest = __ffs(bits) - 1;
    u32 y = first + lowest, x = peel(y, width);
    Extent extent = {0, ~y, 0, 0, area};
#pragma unroll 1
    for (bits >>= lowest; bits; x = 0) {
        const u32 len = width - x, row = len < 32 ? bits & (1u << len) - 1 : bits;
        if (row) extent.not_left = max(extent.not_left, ~(x + __ffs(row) - 1)), extent.right = max(extent.right, x + 32 - __clz(row));
        bits = len < 32 ? bits >> len : 0;
        extent.bottom = ++y;
    }
    return extent;
}

// A thread makes one word. Neighbouring blocks take the same part of different masks, which share their cache lines
// if they are interleaved.
template <class T> DEVICE void mask_pack(const PackParams& p) {
    __shared__ Extent extent;
    if (threadIdx.x == 0) extent = {};
    __syncthreads();
    u32 part = blockIdx.x;
    const u32 nth = peel(part, u32(p.packed.count)), word = part * BLOCK + threadIdx.x;
    const T* mask = &element<T>(p.masks, p.masks.at(nth));
    u32 bits;
    const u32 skew = u64(mask) % 16, of_warp = word / 32 * 1024;
    const bool has_vectors = sizeof(T) == 1 && p.any_of && p.is_dense && of_warp >= skew && of_warp - skew + (skew ? 1040 : 1024) <= p.pixels;
    if (has_vectors) bits = pack_bytes(reinterpret_cast<const unsigned char*>(mask), 32 * word, skew);
    else bits = pack_by_votes(p, mask, 32 * word, extent);
    if (p.packed.bits && word < 4 * p.packed.vectors) reinterpret_cast<u32*>(p.packed.bits + nth * p.packed.vectors)[word] = bits;
    if (bits) widen(extent, extent_of(bits, 32 * word, p.packed.width));
    __syncthreads();
    if (threadIdx.x == 0) p.parts[i64(nth) * p.parts_per_mask + part] = extent;
}
KERNEL(BLOCK) mask_pack_1(const PackParams p) { mask_pack<unsigned char>(p); }
KERNEL(BLOCK) mask_pack_2(const PackParams p) { mask_pack<unsigned short>(p); }
KERNEL(BLOCK) mask_pack_4(const PackParams p) { mask_pack<u32>(p); }
KERNEL(BLOCK) mask_pack_8(const PackParams p) { mask_pack<u64>(p); }

// A warp joins the parts of one mask.
KERNEL(32) mask_extents(const PackParams p) {
    __shared__ Extent extent;
    if (threadIdx.x == 0) extent = {};
    __syncthreads();
#pragma unroll 1
    for (u32 part = threadIdx.x; part < p.parts_per_mask; part += 32) {
        const Extent found = p.parts[blockIdx.x * p.parts_per_mask + part];
        if (found.area) widen(extent, found);
    }
    __syncthreads();
    if (threadIdx.x == 0) p.packed.extents[blockIdx.x] = extent;
}

EXPORT struct BoxesParams {
    Packed packed;
    Tensor boxes;
    i64 is_transposed;
};

// A thread writes one number.
KERNEL(BLOCK) mask_boxes(const BoxesParams p) {
    const i64 nth = thread_index() / 4;
    if (nth >= p.packed.count) return;
    const u32 column = threadIdx.x % 4, edge = reinterpret_cast<const u32*>(p.packed.extents + nth)[column ^ p.is_transposed];
    const double corner = edge == 0 ? 0 : column < 2 ? ~edge : edge - 1;
    store(p.boxes, p.boxes.at(nth, column), p.packed.extents[nth].is_refused ? not_a_number<double>() : corner);
}

// Every mask of one set with every mask of another.
EXPORT struct Pairs {
    Packed first, second;
    i64 metric;
    i64 team;  // the threads of a pair: a power of two, up to BLOCK

    // Which pair this thread has. Its row is past the last if there is none.
    DEVICE i64 row(i64& column) const {
        i64 pair = i64(blockIdx.x) * (BLOCK / u32(team)) + threadIdx.x / u32(team);
        column = peel(pair, second.count);
        return pair;
    }

    DEVICE bool is_leader() const { return (threadIdx.x & u32(team) - 1) == 0; }

    // The CPU's formula.
    DEVICE double overlap(u32 shared, const Extent& a, const Extent& b) const {
        const u32 whole = whole_area<u32>(metric, shared, a.area, b.area);
        return shared ? double(shared) / double(whole) : 0;
    }
};

// The most pixels that two masks can share.
DEVICE u32 room(const Extent& a, const Extent& b) {
    const u32 left = ~min(a.not_left, b.not_left), top = ~min(a.not_top, b.not_top);
    const u32 right = min(a.right, b.right), bottom = min(a.bottom, b.bottom);
    return left < right && top < bottom ? min((right - left) * (bottom - top), min(a.area, b.area)) : 0;
}

// The pixels that a team's masks share, or 0 unless it `counts`. The whole block must call this, once.
DEVICE u32 intersection(const Pairs& p, bool counts, i64 row, i64 column, const Extent& a, const Extent& b) {
    __shared__ u32 totals[BLOCK];
    totals[threadIdx.x] = 0;
    __syncthreads();
    const u32 team = p.team, member = threadIdx.x & team - 1;
    if (counts) {
        const Vector *first = p.first.bits + row * p.first.vectors, *second = p.second.bits + column * p.first.vectors;
        const u32 width = p.first.width, start = ~min(a.not_top, b.not_top) * width / VECTOR_PIXELS;
        const u32 end = (min(a.bottom, b.bottom) * width + VECTOR_PIXELS - 1) / VECTOR_PIXELS;
        u32 count = 0;
#pragma unroll 2
        for (u32 at = start + member; at < end; at += team) {
            const Vector ours = first[at], theirs = second[at];
            for (int k = 0; k < 4; k++) count += __popc(ours.words[k] & theirs.words[k]);
        }
        if (count) atomicAdd(&totals[threadIdx.x - member], count);
    }
    __syncthreads();
    return totals[threadIdx.x - member];
}

EXPORT struct MaskIouParams {
    Pairs pairs;
    Tensor output;
};

KERNEL(BLOCK) mask_iou(const MaskIouParams p) {
    i64 column;
    const i64 row = p.pairs.row(column);
    const bool exists = row < p.pairs.first.count;
    const Extent a = p.pairs.first.extents[exists ? row : 0], b = p.pairs.second.extents[column];
    const u32 shared = intersection(p.pairs, exists && room(a, b), row, column, a, b);
    const double overlap = a.is_refused || b.is_refused ? not_a_number<double>() : p.pairs.overlap(shared, a, b);
    if (exists && p.pairs.is_leader()) store(p.output, p.output.at(row, column), overlap);
}

EXPORT struct MaskNmsParams {
    Pairs pairs;  // of places in the ranking
    Ranked ranking;
    Tensor idxs;
    double threshold;
    i64 words;  // of 64 places
    // These three are zero at first.
    u64* overlaps;  // [count][words]: the later places that each would suppress
    u64* removed;   // [words]
    u64* totals;    // the number kept, and what `check_label` finds
    i64* keep;
};

KERNEL(BLOCK) mask_nms_compare(const MaskNmsParams p) {
    i64 later;
    const i64 place = p.pairs.row(later);
    if (place == later && p.pairs.is_leader()) check_label(p.idxs, place, &p.totals[1]);
    const u32 row = p.ranking.order[min(place, later)], column = p.ranking.order[later];
    const Extent a = p.pairs.first.extents[row], b = p.pairs.first.extents[column];
    auto is_above = [&](u32 shared) { return float(p.pairs.overlap(shared, a, b)) > p.threshold; };
    const u32 most = room(a, b);
    const bool may_suppress = place < later && load_label(p.idxs, row) == load_label(p.idxs, column) && is_above(most);
    const u32 shared = intersection(p.pairs, may_suppress && most, row, column, a, b);
    if (may_suppress && p.pairs.is_leader() && is_above(shared)) atomicOr(&p.overlaps[place * p.words + later / 64], 1ull << later % 64);
}

// One block walks down the ranking, 64 places at a step. If a mask is refused, it keeps none.
KERNEL(BLOCK) mask_nms_resolve(const MaskNmsParams p) {
    __shared__ u64 diagonal[64], kept;
    __shared__ u32 is_refused;
    if (threadIdx.x == 0) is_refused = 0;
    __syncthreads();
#pragma unroll 1
    for (i64 nth = threadIdx.x; nth < p.pairs.first.count; nth += BLOCK) if (p.pairs.first.extents[nth].is_refused) atomicOr(&is_refused, 1u);
    __syncthreads();
    if (is_refused) return;
    i64 total = 0;
#pragma unroll 1
    for (i64 word = 0; word < p.words; word++) {
        const u64* rows = p.overlaps + 64 * word * p.words;
        const u32 len = min(p.pairs.first.count - 64 * word, i64(64));
        if (threadIdx.x < len) diagonal[threadIdx.x] = rows[threadIdx.x * p.words + word];
        __syncthreads();
        if (threadIdx.x == 0) {
            u64 chosen = 0;
            for (u64 alive = ~p.removed[word] & ~0ull >> 64 - len; alive;) {
                const int best = __ffsll(alive) - 1;
                chosen |= 1ull << best;
                alive &= ~(diagonal[best] | chosen);
            }
            kept = chosen;
        }
        __syncthreads();
        const u64 chosen = kept;
        if (threadIdx.x < 64 && chosen >> threadIdx.x & 1) {
            p.keep[total + __popcll(chosen & (1ull << threadIdx.x) - 1)] = p.ranking.order[64 * word + threadIdx.x];
        }
        total += __popcll(chosen);
        // A warp takes every eighth row, and its lanes neighbouring words.
#pragma unroll 1
        for (i64 later = word + 1 + threadIdx.x % 32; later < p.words; later += 32) {
            u64 bits = 0;
            for (u32 row = threadIdx.x / 32; row < 64; row += BLOCK / 32) if (chosen >> row & 1) bits |= rows[row * p.words + later];
            if (bits) atomicOr(&p.removed[later], bits);
        }
    }
    if (threadIdx.x == 0) p.totals[0] = total;
}
