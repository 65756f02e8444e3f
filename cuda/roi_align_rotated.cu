// RoIAlign of rotated boxes.
//
// A block works out the samples of a batch of bins once, in shared memory, and then uses them for all its channels.
// In the rare cases that this does not cover, such as a bin with many samples, each thread works them out for itself.
#include "rotated_samples.cuh"
#include "team_sums.cuh"

EXPORT constexpr int BATCH_BINS = 64;
constexpr int BATCH_SAMPLES = 512;

template <class F> struct Batch {
    Sample<F> samples[BATCH_SAMPLES];  // bin by bin
    Bin bins[BATCH_BINS];
};

// Calls `visit(batch, number of bins)` in the whole block. The portion must have few samples in each bin.
template <class F, class Visit> DEVICE void for_each_batch(const RotatedParams& p, const Portion& portion, Visit visit) {
    __shared__ Batch<F> batch;
    const u32 samples = portion.samples[0] * portion.samples[1], most_bins = min(BATCH_SAMPLES / samples, u32(BATCH_BINS));
#pragma unroll 1
    for (u32 first = 0; first < portion.bins; first += most_bins) {
        const u32 bins = min(portion.bins - first, most_bins);
#pragma unroll 1
        for (u32 at = threadIdx.x; at < bins * samples; at += BLOCK) {
            u32 nth = at;
            const u32 column = peel(nth, portion.samples[1]), row = peel(nth, portion.samples[0]);
            const Bin bin = Bin::of(p, portion, first + nth);
            if (row + column == 0) batch.bins[nth] = bin;
            const LatticeRow line(portion.lattice, bin.first_sample(p, portion.lattice, 0) + row);
            batch.samples[at] = Sample<F>::at(p, portion, line, bin.first_sample(p, portion.lattice, 1) + column);
        }
        __syncthreads();
        visit(batch, bins);
        __syncthreads();
    }
}

// A thread pools four channels. If the map's channels are adjacent, neighbouring threads have neighbouring channels.
// Otherwise they have neighbouring samples, which lie in fewer rows than neighbouring bins do: a team of four threads
// then shares a bin.
template <class T> DEVICE void rotated_forward(const RotatedParams& p) {
    typedef typename Access<T>::Real F;
    const Portion& portion = read_portion(p);
    if (!portion.has_few_samples() || portion.channels % 4 != 0) return pool_bin_by_bin<T>(p, portion, StoreFour<T>());
    const bool channels_are_adjacent = p.map.strides[1] == 1;
    const u32 samples = portion.samples[0] * portion.samples[1], quads = portion.channels / 4;
    const u32 team = channels_are_adjacent || samples < 3 ? 1 : 4, place = threadIdx.x & (team - 1);
    for_each_batch<F>(p, portion, [&](const Batch<F>& batch, u32 bins) {
        // A thread keeps its index along the inner axis, and steps along the outer one.
        const u32 inner_count = channels_are_adjacent ? quads : bins, outer_count = channels_are_adjacent ? bins : quads;
        const u32 step = BLOCK / team / inner_count;
        u32 own_outer = threadIdx.x / team;
        const u32 inner = peel(own_outer, inner_count);
        if (__all_sync(~0u, own_outer >= step)) return;
#pragma unroll 1
        for (u32 first = 0; first < outer_count; first += step) {
            const u32 outer = first + own_outer, quad = channels_are_adjacent ? inner : outer, bin = channels_are_adjacent ? outer : inner;
            const u32 channel = portion.first_channel + 4 * quad;
            const bool exists = own_outer < step && outer < outer_count;
            const i64 start = p.map.at(portion.lattice.image, channel);
            F sums[4] = {};
#pragma unroll 1
            for (u32 nth = place; nth < samples && exists; nth += team) {
                const Sample<F> sample = batch.samples[bin * samples + nth];
                F values[4] = {};
                sample.template add_value<T, true>(p, start, 4, values);
                for (int c = 0; c < 4; c++) sums[c] += values[c];
            }
            if (team == 4) {
                const F sum = sum_for_each_member(sums, place);
                if (exists) store(p.pooled, batch.bins[bin].in_pooled(p, portion, channel + place), sum);
            } else if (exists) {
                Access<T>::set_four(p.pooled, batch.bins[bin].in_pooled(p, portion, channel), 4, sums);
            }
        }
    });
}
FOR_EACH_ACCESS(rotated_forward, RotatedParams, LEAN_KERNEL)

// A thread for each channel of a bin. Going backward, `p.map` describes the sums.
template <class F> DEVICE void scatter_bin_by_bin(const RotatedParams& p, const Portion& portion) {
#pragma unroll 1
    for (u32 item = threadIdx.x; item < portion.channels * portion.bins; item += BLOCK) {
        u32 nth = item;
        const u32 channel = portion.first_channel + peel(nth, portion.channels);
        const Bin bin = Bin::of(p, portion, nth);
        const F grad = load<F>(p.pooled, bin.in_pooled(p, portion, channel));
        const i64 start = p.map.at(portion.lattice.image) + channel;
        for_each_sample<F>(p, portion, bin, [&](const Sample<F>& sample) {
            accumulate<F>(p.sums, [&](auto add) {
                for (int k = 0; k < 4; k++) if (sample.weights[k] > 0) add(start + sample.corner(p, k), sample.weights[k] * grad);
            });
        });
    }
}

// A team of up to 32 threads has a bin. Each of them has four channels that are a team apart, so that the atomics of
// one instruction fall side by side.
template <class F> DEVICE void rotated_backward(const RotatedParams& p) {
    const Portion& portion = read_portion(p);
    if (portion.lattice.image < 0) return;
    // Fixed-point sums would double the code below, which every first call compiles.
    if (!portion.has_few_samples() || p.sums.fixed) return scatter_bin_by_bin<F>(p, portion);
    const u32 samples = portion.samples[0] * portion.samples[1], team = (portion.channels + 3) / 4, teams = BLOCK / team;
    u32 own_team = threadIdx.x;
    const u32 place = peel(own_team, team), channel = portion.first_channel + place;
    const i64 start = p.map.at(portion.lattice.image) + channel;
    for_each_batch<F>(p, portion, [&](const Batch<F>& batch, u32 bins) {
#pragma unroll 1
        for (u32 bin = own_team; bin < bins && own_team < teams; bin += teams) {
            // Channels past the last one get a gradient of zero, which `add` skips.
            F grad[4] = {};
            i64 at = batch.bins[bin].in_pooled(p, portion, channel);
            for (int c = 0; c < 4; c++, at += team * p.pooled.strides[1]) if (place + c * team < portion.channels) grad[c] = load<F>(p.pooled, at);
            accumulate<F>(p.sums, [&](auto add) {
#pragma unroll 1
                for (u32 nth = 0; nth < samples; nth++) {
                    const Sample<F> sample = batch.samples[bin * samples + nth];
                    for (int k = 0; k < 4; k++) {
                        i64 to = start + sample.corner(p, k);
                        if (sample.weights[k] > 0) for (int c = 0; c < 4; c++, to += team) add(to, sample.weights[k] * grad[c]);
                    }
                }
            });
        }
    });
}
LEAN_KERNEL(BLOCK) rotated_backward_f32(const RotatedParams p) { rotated_backward<float>(p); }
KERNEL(BLOCK) rotated_backward_f64(const RotatedParams p) { rotated_backward<double>(p); }
