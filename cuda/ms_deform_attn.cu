// Multi-scale deformable attention.
//
// A block has one head of 32 neighbouring queries, which tend to read the same pixels, and a team of eight threads has
// one query. The points go by in rounds of eight. Each thread works out one point's four taps and puts them in shared
// memory. Then the team reads all the taps of its query, and each thread takes four channels of every 32.
#include "bilinear.cuh"
#include "sums.cuh"
#include "team_sums.cuh"

EXPORT constexpr int MOST_LEVELS = 16;
constexpr int WARP = 32, TEAM = 8, TEAM_CHANNELS = 4 * TEAM;
EXPORT constexpr int BLOCK_QUERIES = BLOCK / TEAM;

// A number, or an (x, y), for each point of each head of each query.
EXPORT struct Points {
    Tensor tensor;  // [image][query][head][point]
    i64 level_stride, y_stride;
};

EXPORT struct AttentionParams {
    Tensor value;   // [image][channel][pixel][head]. Unless it is read as `Any`, pixels are under 2^32 bytes apart
    Tensor result;  // [image][channel][query][head]: the output, or its gradient
    Points locations, weights, grad_locations, grad_weights;
    i64 pixels, heads, channels, queries, points, level_count;
    i64 points_are_flat;  // whether they are numbered through all levels, and not within each
    i64 level_points[MOST_LEVELS];
    Tensor device_shapes;  // if it is absent, `shapes` has them
    i64 shapes[MOST_LEVELS][2];
    Sums sums;  // [image][pixel][head][channel], or null if the value needs no gradient
};

struct Level {
    u32 height, width, first_pixel, first_point, end_point;
};

// If the shapes are bad, every level has no rows and no columns.
struct Levels {
    Level all[MOST_LEVELS];
    u32 are_good;
};

// Reads the levels into shared memory, a thread for each, and checks them: shapes on the device have not been.
DEVICE const Levels& read_levels(const AttentionParams& p) {
    __shared__ Levels levels;
    if (threadIdx.x < WARP) {
        const u32 own = min(threadIdx.x, u32(p.level_count) - 1), points = p.level_points[own];
        auto side = [&](int axis) -> u64 { return p.device_shapes.data ? load_integer(p.device_shapes, p.device_shapes.at(own, axis)) : p.shapes[own][axis]; };
        const u64 height = side(0), width = side(1);
        const bool fits = height - 1 < p.pixels && width - 1 < p.pixels && height * width <= p.pixels;
        const u32 area = fits ? u32(height * width) : ~0u;
        u64 pixels = 0;
        u32 first_pixel = 0, first_point = 0;
#pragma unroll 1
        for (u32 nth = 0; nth < u32(p.level_count); nth++) {
            pixels += __shfl_sync(~0u, area, nth);
            if (nth < own) first_pixel = pixels, first_point += p.level_points[nth];
        }
        const bool are_good = pixels == p.pixels;
        if (threadIdx.x == own) levels.all[own] = {are_good ? u32(height) : 0, are_good ? u32(width) : 0, first_pixel, first_point, first_point + points};
        if (threadIdx.x == 0) levels.are_good = are_good;
    }
    __syncthreads();
    return levels;
}

// This thread's query, which may be past the last one, and its place in the team.
struct Member {
    u32 image, head, query, place;

    DEVICE explicit Member(const AttentionParams& p) : image(blockIdx.x), place(threadIdx.x % TEAM) {
        head = peel(image, u32(p.heads));
        query = peel(image, (u32(p.queries) + BLOCK_QUERIES - 1) / BLOCK_QUERIES) * BLOCK_QUERIES + threadIdx.x / TEAM;
    }

    DEVICE bool has_query(const AttentionParams& p) const { return query < u32(p.queries); }
    DEVICE i64 in_result(const AttentionParams& p, u32 channel) const { return p.result.at(image, channel, query, head); }
};

// The taps of a round, by corner and by the thread that made them. A tap that reads nothing has a negative pixel.
template <class F> struct Taps {
    template <class T> struct __align__(16) OfTeam { T of[TEAM]; };

    OfTeam<int> pixels[4][BLOCK_QUERIES];
    OfTeam<F> weights[4][BLOCK_QUERIES];
};

// The point that this thread works out in a round.
template <class F> struct Point : Bilinear<F> {
    bool exists;
    u32 level, index;  // along the tensors' axes

    DEVICE i64 in(const Points& points, const Member& member) const {
        return points.tensor.at(member.image, member.query, member.head, index) + level * points.level_stride;
    }

    // The whole block must call this, since it also replaces the `taps`.
    DEVICE Point(const AttentionParams& p, const Levels& levels, const Member& member, u32 nth, bool for_gradient, Taps<F>& taps)
        : exists(member.has_query(p) && nth < u32(p.points)), level(0) {
#pragma unroll 1
        while (exists && nth >= levels.all[level].end_point) level++;
        const Level own = levels.all[level];
        index = p.points_are_flat ? nth : nth - own.first_point;
        F x = -2, y = -2, weight = 0;
        if (exists && levels.are_good) {
            const i64 at = in(p.locations, member);
            x = load<F>(p.locations.tensor, at) * F(own.width) - F(0.5);
            y = load<F>(p.locations.tensor, at + p.locations.y_stride) * F(own.height) - F(0.5);
            weight = load<F>(p.weights.tensor, in(p.weights, member));
        }
        this->place(y, x, weight, own.height, own.width, for_gradient);
        const u32 corner = own.first_pixel + this->top * own.width + this->left, team = threadIdx.x / TEAM;
        __syncthreads();
        for (int k = 0; k < 4; k++) {
            taps.pixels[k][team].of[member.place] = this->reads[k] ? int(corner + k / 2 * own.width + k % 2) : -1;
            taps.weights[k][team].of[member.place] = this->weight(k);
        }
        __syncthreads();
    }
};

// Reads up to four channels of a pixel, from `channel` on. What is absent is zero. Only `Any` can do without quads.
template <class T> struct Reader {
    typedef typename Access<T>::Real F;
    const Tensor& value;
    i64 start;
    int count;

    DEVICE Reader(const AttentionParams& p, const Member& member, u32 channel)
        : value(p.value), start(p.value.at(member.image, channel, 0, member.head)), count(u32(p.channels) - channel) {}

    DEVICE void operator()(int pixel, F (&values)[4]) const {
        for (int c = 0; c < 4; c++) values[c] = 0;
        if (pixel < 0) return;
        if constexpr (sizeof(F) == 4) {
            const char* address = value.data + start * sizeof(T) + u64(u32(pixel)) * u32(value.strides[2] * sizeof(T));
            const auto quad = *reinterpret_cast<const typename Access<T>::Quad*>(address);
            for (int c = 0; c < 4; c++) values[c] = quad.values[c];
        } else {
            for (int c = 0; c < 4; c++) if (c < count) values[c] = Access<T>::get(value, start + value.at(0, c, pixel));
        }
    }
};

template <class T> DEVICE void attention(const AttentionParams& p) {
    typedef typename Access<T>::Real F;
    __shared__ Taps<F> taps;
    const Levels& levels = read_levels(p);
    const Member member(p);
#pragma unroll 1
    for (u32 first_channel = 0; first_channel < u32(p.channels); first_channel += TEAM_CHANNELS) {
        const u32 channel = first_channel + 4 * member.place;
        const Reader<T> read(p, member, channel);
        F sums[4];
        for (int c = 0; c < 4; c++) sums[c] = levels.are_good ? F(0) : not_a_number<F>();
#pragma unroll 1
        for (u32 first_point = 0; first_point < u32(p.points); first_point += TEAM) {
            const Point<F> point(p, levels, member, first_point + member.place, false, taps);
#pragma unroll 1
            for (int k = 0; k < 4 && read.count > 0; k++) {
                const auto pixels = taps.pixels[k][threadIdx.x / TEAM];
                const auto weights = taps.weights[k][threadIdx.x / TEAM];
#pragma unroll
                for (int nth = 0; nth < TEAM; nth++) {
                    F values[4];
                    read(pixels.of[nth], values);
                    for (int c = 0; c < 4; c++) sums[c] = fma(weights.of[nth], values[c], sums[c]);
                }
            }
        }
        if (member.has_query(p) && read.count > 0) Access<T>::set_four(p.result, member.in_result(p, channel), read.count, sums);
    }
}

// Stores the gradients of the location and the weight of each thread's `point`.
template <class T, class F>
DEVICE void store_point_gradients(const AttentionParams& p, const Levels& levels, const Member& member, const Point<F>& point, const Taps<F>& taps) {
    F dots[4] = {};
#pragma unroll 1
    for (u32 first_channel = 0; first_channel < u32(p.channels); first_channel += TEAM_CHANNELS) {
        const u32 channel = first_channel + 4 * member.place;
        const Reader<T> read(p, member, channel);
        const bool has_channels = member.has_query(p) && read.count > 0 && levels.are_good;
        F grad[4] = {};
        if (has_channels) Access<T>::get_four(p.result, member.in_result(p, channel), p.result.strides[1], read.count, grad);
#pragma unroll 1
        for (int k = 0; k < 4; k++) {
            const auto pixels = taps.pixels[k][threadIdx.x / TEAM];
            F terms[TEAM] = {};
            if (has_channels) {
#pragma unroll
                for (int nth = 0; nth < TEAM; nth++) {
                    F values[4];
                    read(pixels.of[nth], values);
                    for (int c = 0; c < 4; c++) terms[nth] = fma(grad[c], values[c], terms[nth]);
                }
            }
            const F dot = sum_for_each_member(terms, member.place);
            // An index that is not a constant would move `dots` out of the registers.
            for (int corner = 0; corner < 4; corner++) dots[corner] += corner == k ? dot : F(0);
        }
    }
    if (!point.exists) return;
    F of_y, of_x, of_weight;
    point.gradients(dots, of_y, of_x, of_weight);
    if (p.grad_weights.tensor.data) store(p.grad_weights.tensor, point.in(p.grad_weights, member), of_weight);
    if (!p.grad_locations.tensor.data) return;
    const i64 at = point.in(p.grad_locations, member);
    store(p.grad_locations.tensor, at, of_x * F(levels.all[point.level].width));
    store(p.grad_locations.tensor, at + p.grad_locations.y_stride, of_y * F(levels.all[point.level].height));
}

// Adds the taps to the gradient of the value. Here a warp takes its four queries in turn, with a thread for each
// channel, so that the atomics of one instruction fall side by side.
template <class T, class F> DEVICE void scatter_taps(const AttentionParams& p, Member member, const Taps<F>& taps) {
    const u32 first_team = threadIdx.x / WARP * (WARP / TEAM), first_query = member.query - threadIdx.x / TEAM;
    const i64 pixel_stride = p.heads * p.channels, start = member.image * p.pixels * pixel_stride + member.head * p.channels;
    accumulate<F>(p.sums, [&](auto add) {
#pragma unroll 1
        for (u32 team = first_team; team < first_team + WARP / TEAM; team++) {
            member.query = first_query + team;
#pragma unroll 1
            for (u32 channel = threadIdx.x % WARP; channel < u32(p.channels) && member.has_query(p); channel += WARP) {
                const F grad = Access<T>::get(p.result, member.in_result(p, channel));
#pragma unroll 1
                for (int k = 0; k < 4; k++) {
                    const auto pixels = taps.pixels[k][team];
                    const auto weights = taps.weights[k][team];
#pragma unroll
                    for (int nth = 0; nth < TEAM; nth++) {
                        if (pixels.of[nth] >= 0) add(start + channel + u32(pixels.of[nth]) * pixel_stride, weights.of[nth] * grad);
                    }
                }
            }
        }
    });
}

template <class T> DEVICE void attention_backward(const AttentionParams& p) {
    typedef typename Access<T>::Real F;
    __shared__ Taps<F> taps;
    const Levels& levels = read_levels(p);
    const Member member(p);
#pragma unroll 1
    for (u32 first_point = 0; first_point < u32(p.points); first_point += TEAM) {
        const Point<F> point(p, levels, member, first_point + member.place, true, taps);
        if (p.grad_locations.tensor.data || p.grad_weights.tensor.data) store_point_gradients<T>(p, levels, member, point, taps);
        if (p.sums.values) scatter_taps<T>(p, member, taps);
    }
}

FOR_EACH_ACCESS(attention, AttentionParams, LEAN_KERNEL)
FOR_EACH_ACCESS(attention_backward, AttentionParams, LEAN_KERNEL)
