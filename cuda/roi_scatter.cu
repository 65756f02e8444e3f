// Backward of `roi_pool` and the position-sensitive operators, in which a pixel gets too few terms to gather them.
//
// A block owns a tile of one channel of one image, which is usually the whole plane, and keeps it in shared memory.
// Its threads go through the image's bins twice: to find the largest term, and to add the terms up in fixed point.
// Integers add up to the same in any order, so the bits are the same on every run.
//
// Each operator has a struct of its terms, with these members:
// - `for_each(visit)` deals the terms out to the threads. A term has a `grad`.
// - `bound(term)` is the most that a term gives one pixel, and `count()` the most terms that a pixel gets.
// - `add(term, scale, sums, infinities)` adds a term to the tile.
#include "scatter_tile.cuh"

EXPORT constexpr int POOL_THREADS = 256;
// A plane of a position-sensitive operator gets only one term from each RoI.
EXPORT constexpr int SENSITIVE_THREADS = 128;

// `roi_pool`: all bins of a RoI read this channel, so a team of threads takes a RoI, with a thread for each bin.
template <class T> struct MaxTerms {
    typedef typename Access<T>::Real F;
    static constexpr int THREADS = POOL_THREADS, AT_ONCE = 4;
    static constexpr bool ADDS_DIFFERENCES = false;
    struct Term { F grad; u32 pixel; };
    // Where a RoI starts in the incoming gradient and in the argmax, in bytes. A gradient of `Any` type counts elements.
    struct __align__(16) Offsets { i64 pooled, argmax; };
    static constexpr i64 UNIT = sizeof(F) == 4 ? sizeof(T) : 1;

    const RoiScatterParams& params;
    const Tile& tile;
    const Slots slots;

    DEVICE MaxTerms(const RoiScatterParams& params, const Tile& tile, Slots slots) : params(params), tile(tile), slots(slots) {}
    DEVICE u64 bins() const { return params.pooling.bins[0] * params.pooling.bins[1]; }
    DEVICE u64 count() const { return slots.count * bins(); }
    DEVICE F bound(const Term& term) const { return fabs(term.grad); }

    // Of the RoIs in `THREADS` slots from `first` on, lists those that reach the tile's rows, and returns how many.
    DEVICE u32 list_near(u32 first, const Offsets*& list) const {
        __shared__ Offsets near[THREADS];
        __shared__ u32 listed;
        const RoiParams& p = params.pooling;
        __syncthreads();
        if (threadIdx.x == 0) listed = 0;
        __syncthreads();
        const u32 slot = slots.first + first + threadIdx.x;
        if (first + threadIdx.x < slots.count && has_pixels(shared_part(row_of<StoredSpan>(params, params.spans)[slot].pixels, tile.rows))) {
            const u32 roi = row_of<u32>(params, params.rois)[slot];
            near[atomicAdd(&listed, 1u)] = {p.pooled.at(roi) * UNIT, p.argmax.at(roi) * 4};
        }
        __syncthreads();
        list = near;
        return listed;
    }

    template <class Visit> DEVICE void for_each(Visit visit) const {
        const RoiParams& p = params.pooling;
        const u32 team = min(bins(), u64(THREADS)), teams = THREADS / team;
        const u32 first_place = tile.rows.first * u32(p.levels[0].size[1]) + tile.columns.first;
#pragma unroll 1
        for (u32 first = 0; first < slots.count; first += THREADS) {
            const Offsets* near;
            const u32 listed = list_near(first, near);
#pragma unroll 1
            for (u64 bin = threadIdx.x % team; bin < bins() && threadIdx.x < team * teams; bin += team) {
                const u64 i = bin / p.bins[1], j = bin - i * p.bins[1];
                const i64 in_pooled = p.pooled.at(0, tile.channel, i, j);
                const char* grads = settled(p.pooled.data + in_pooled * UNIT);
                const char* places = settled(p.argmax.data + p.argmax.at(0, tile.channel, i, j) * 4);
                auto read = [&](const Offsets at) {
                    const u32 pixel = *reinterpret_cast<const u32*>(places + at.argmax) - first_place;
                    if constexpr (sizeof(F) == 4) return Term{*reinterpret_cast<const T*>(grads + at.pooled), pixel};
                    else return Term{load<F>(p.pooled, in_pooled + at.pooled), pixel};
                };
                u32 nth = threadIdx.x / team * AT_ONCE;
                // A thread reads several terms before it visits them, so that it waits for them all at once.
#pragma unroll 1
                for (; nth + AT_ONCE <= listed; nth += teams * AT_ONCE) {
                    Term terms[AT_ONCE];
                    for (int k = 0; k < AT_ONCE; k++) terms[k] = read((near + nth)[k]);
                    for (int k = 0; k < AT_ONCE; k++) visit(terms[k]);
                }
#pragma unroll 1
                for (; nth < listed; nth++) visit(read(near[nth]));
            }
        }
    }

    DEVICE void add(const Term& term, const Scale<F>& scale, Fixed<F>* sums, Infinities& infinities) const {
        if (term.pixel >= tile.pixels) return;
        if (is_finite(term.grad)) sums[term.pixel].add_atomically(scale.fixed(scale.scaled(term.grad)));
        else infinities.add(term.pixel, term.grad);
    }
};

// The position-sensitive operators: one bin of each RoI reads this channel, and a thread takes a RoI.
template <class T> struct SensitiveBin {
    typedef typename Access<T>::Real F;
    static constexpr int THREADS = SENSITIVE_THREADS;

    const RoiScatterParams& params;
    const Tile& tile;
    const Slots slots;
    u32 bin[2];
    i64 in_pooled;

    DEVICE SensitiveBin(const RoiScatterParams& params, const Tile& tile, Slots slots) : params(params), tile(tile), slots(slots) {
        const RoiParams& p = params.pooling;
        u32 channel = tile.channel;
        bin[1] = peel(channel, u32(p.bins[1])), bin[0] = peel(channel, u32(p.bins[0]));
        in_pooled = p.pooled.at(0, channel, bin[0], bin[1]);
    }

    DEVICE u64 count() const { return slots.count; }
    DEVICE u32 line(int axis) const { return axis * u32(params.pooling.bins[0]) + bin[axis]; }
    DEVICE const StoredSpan* spans(int axis) const { return row_of<StoredSpan>(params, params.spans, line(axis)); }
    DEVICE Span pixels(int axis, u32 slot) const { return StoredSpan(spans(axis)[slot]).pixels; }
    DEVICE F grad(u32 slot) const {
        const Tensor& pooled = params.pooling.pooled;
        const i64 of_roi = pooled.at(row_of<u32>(params, params.rois)[slot]);
        if constexpr (sizeof(F) == 4) return settled(&element<T>(pooled, in_pooled))[of_roi];
        else return load<F>(pooled, in_pooled + of_roi);
    }
};

// `ps_roi_pool`. All pixels of a bin get the same, so it is added in the bin's first row and taken away below its last.
// The launch code leaves room for that under the tile.
template <class T> struct MeanTerms : SensitiveBin<T> {
    typedef SensitiveBin<T> Bin;
    using typename Bin::F, Bin::THREADS, Bin::tile, Bin::slots;
    static constexpr bool ADDS_DIFFERENCES = true;
    static constexpr int KEPT = 4;  // the terms that a thread reads only once
    // `grad` is what each pixel gets. `depth` is how many pixels of the tile its rows have. An absent term has no width.
    struct Term { F grad; u32 first, depth, width; };
    Term kept[KEPT] = {};

    DEVICE MeanTerms(const RoiScatterParams& params, const Tile& tile, Slots slots) : Bin(params, tile, slots) {
        if (slots.count) for (int k = 0; k < KEPT; k++) kept[k] = read(k * THREADS + threadIdx.x);
    }

    // It does not branch, so that a thread waits for all its terms at once.
    DEVICE Term read(u32 nth) const {
        const u32 slot = slots.first + min(nth, slots.count - 1);
        const Span down = StoredSpan(settled(Bin::spans(0))[slot]).pixels, across = StoredSpan(settled(Bin::spans(1))[slot]).pixels;
        const Span rows = shared_part(down, tile.rows), columns = shared_part(across, tile.columns);
        const F each = Bin::grad(slot) / (F(down.end - down.first) * F(across.end - across.first));
        const bool exists = (nth < slots.count) & has_pixels(rows) & has_pixels(columns);
        const u32 first = tile.pixel(rows.first, columns.first);
        return {exists ? each : 0, first, (rows.end - rows.first) * tile.width(), exists ? u32(columns.end - columns.first) : 0};
    }

    template <class Visit> DEVICE void for_each(Visit visit) const {
        for (int k = 0; k < KEPT; k++) visit(kept[k]);
#pragma unroll 1
        for (u32 nth = KEPT * THREADS + threadIdx.x; nth < slots.count; nth += THREADS) visit(read(nth));
    }

    DEVICE F bound(const Term& term) const { return fabs(term.grad); }

    DEVICE void add(const Term& term, const Scale<F>& scale, Fixed<F>* sums, Infinities& infinities) const {
        if (!is_finite(term.grad)) {
#pragma unroll 1
            for (u32 first = term.first; first < term.first + term.depth; first += tile.width()) {
#pragma unroll 1
                for (u32 pixel = first; pixel < first + term.width; pixel++) infinities.add(pixel, term.grad);
            }
            return;
        }
        const Fixed<F> each = scale.fixed(scale.scaled(term.grad));
        const Fixed<F>* end = sums + term.first + term.width;
#pragma unroll 1
        for (Fixed<F>* sum = sums + term.first; sum < end; sum++) sum->add_atomically(each), sum[term.depth].add_atomically(-each);
    }
};

// `ps_roi_align`. A pixel's weight is that of its row times that of its column.
template <class T> struct SampledTerms : SensitiveBin<T> {
    typedef SensitiveBin<T> Bin;
    using Bin::Bin, typename Bin::F, Bin::THREADS, Bin::params, Bin::tile, Bin::slots;
    static constexpr bool ADDS_DIFFERENCES = false;
    struct Term { F grad; u32 slot; TapTally down, across; };

    template <class Visit> DEVICE void for_each(Visit visit) const {
#pragma unroll 1
        for (u32 slot = slots.first + threadIdx.x; slot < slots.first + slots.count; slot += THREADS) {
            if (params.tiles[0] > 1 && !has_pixels(shared_part(Bin::pixels(0, slot), tile.rows))) continue;
            auto tally = [&](int axis) { return row_of<TapTally>(params, params.tallies, Bin::line(axis))[slot]; };
            visit(Term{Bin::grad(slot), slot, tally(0), tally(1)});
        }
    }

    DEVICE F bound(const Term& term) const { return fabs(term.grad) * term.down.heaviest * term.across.heaviest; }

    DEVICE void add(const Term& term, const Scale<F>& scale, Fixed<F>* sums, Infinities& infinities) const {
        const bool is_stored = sizeof(F) == 4 && max(term.down.groups, term.across.groups) <= u32(params.tap_groups);
        if (is_stored && is_finite(term.grad)) add_taps(term, scale, sums);
        else add_pixel_by_pixel(term, scale, sums, infinities);
    }

    DEVICE void add_taps(const Term& term, const Scale<F>& scale, Fixed<F>* sums) const {
        auto taps = [&](int axis, u32 group) { return row_of<Taps>(params, params.taps, Bin::line(axis) * params.tap_groups + group)[term.slot]; };
#pragma unroll 1
        for (u32 across = 0; across < term.across.groups; across++) {
            const Taps columns = taps(1, across);
#pragma unroll 1
            for (u32 down = 0; down < term.down.groups; down++) {
                const Taps rows = taps(0, down);
                for (int i = 0; i < GROUP_TAPS; i++) {
                    const u32 y = rows.pixels[i] - tile.rows.first;
                    if (y >= tile.height()) continue;
                    const F of_row = scale.scaled(term.grad * rows.weights[i]);
                    for (int j = 0; j < GROUP_TAPS; j++) {
                        const u32 x = columns.pixels[j] - tile.columns.first;
                        if (x < tile.width()) sums[y * tile.width() + x].add_atomically(scale.fixed(of_row * columns.weights[j]));
                    }
                }
            }
        }
    }

    DEVICE void add_pixel_by_pixel(const Term& term, const Scale<F>& scale, Fixed<F>* sums, Infinities& infinities) const {
        const Span rows = shared_part(Bin::pixels(0, term.slot), tile.rows), columns = shared_part(Bin::pixels(1, term.slot), tile.columns);
#pragma unroll 1
        for (int y = rows.first; y < rows.end; y++) {
            F of_row = 1;
            // The first step weighs the row. One call of `weight` takes fewer registers than two, and less compiling.
#pragma unroll 1
            for (int x = columns.first - 1; x < columns.end && of_row != 0; x++) {
                const bool is_column = x >= columns.first;
                const Axis& axis = row_of<Axis>(params, params.axes, is_column)[term.slot];
                const F both = of_row * weight<F>(axis, is_column ? Bin::bin[1] : Bin::bin[0], is_column ? x : y);
                if (!is_column) of_row = both;
                if (!is_column || both == 0) continue;
                if (is_finite(term.grad)) sums[tile.pixel(y, x)].add_atomically(scale.fixed(scale.scaled(both * term.grad)));
                else infinities.add(tile.pixel(y, x), term.grad);
            }
        }
    }
};

template <class T, class Terms> DEVICE void roi_scatter(const RoiScatterParams& params) {
    typedef typename Access<T>::Real F;
    typedef typename Terms::Term Term;
    constexpr int THREADS = Terms::THREADS;
    __shared__ __align__(16) u64 words[TILE_WORDS];
    __shared__ Infinities infinities;
    __shared__ u32 largest_exponent, has_not_finite;
    const Tile tile(params);
    const Terms terms(params, tile, row_of<Slots>(params, params.slots)[tile.image]);
    clear<THREADS>(words), clear<THREADS>(infinities);
    if (threadIdx.x == 0) largest_exponent = has_not_finite = 0;
    __syncthreads();

    F largest = 0, zero_if_finite = 0;
    terms.for_each([&](const Term& term) {
        largest = fmax(largest, is_finite(term.grad) ? terms.bound(term) : F(0));
        zero_if_finite = fma(term.grad, F(0), zero_if_finite);
    });
    atomicMax(&largest_exponent, biased_exponent(largest));
    if (zero_if_finite != 0) atomicOr(&has_not_finite, 1u);
    __syncthreads();

    const Scale<F> scale(largest_exponent, terms.count());
    Fixed<F>* sums = reinterpret_cast<Fixed<F>*>(words);
    terms.for_each([&](const Term& term) { terms.add(term, scale, sums, infinities); });
    __syncthreads();

    const Tensor& map = params.pooling.levels[0].map;
    if constexpr (Terms::ADDS_DIFFERENCES) write_running_sums<T, THREADS>(map, tile, scale, sums);
    else write_sums<T, THREADS>(map, tile, scale, sums);
    if (!has_not_finite) return;
    __syncthreads();
    infinities.write<T>(map, tile);
}

LEAN_KERNEL(COUNTING_THREADS) roi_scatter_slots(const RoiScatterParams p) { share_out_slots(p); }

#define SCATTER_KERNELS(name, RULE, Terms, threads)                                                       \
    LEAN_KERNEL(BLOCK) name##_lines(const RoiScatterParams p) { describe_lines<RULE>(p); }                \
    LEAN_KERNEL(threads) name##_f32(const RoiScatterParams p) { roi_scatter<float, Terms<float>>(p); }    \
    LEAN_KERNEL(threads) name##_f16(const RoiScatterParams p) { roi_scatter<Half, Terms<Half>>(p); }      \
    LEAN_KERNEL(threads) name##_bf16(const RoiScatterParams p) { roi_scatter<Bfloat, Terms<Bfloat>>(p); } \
    KERNEL(threads) name##_any(const RoiScatterParams p) { roi_scatter<Any, Terms<Any>>(p); }

SCATTER_KERNELS(roi_scatter_samples, SAMPLED, SampledTerms, SENSITIVE_THREADS)
SCATTER_KERNELS(roi_scatter_mean, MEAN, MeanTerms, SENSITIVE_THREADS)
SCATTER_KERNELS(roi_scatter_max, MAX, MaxTerms, POOL_THREADS)
