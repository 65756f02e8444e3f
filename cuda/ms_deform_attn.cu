// Multi-scale deformable attention. A row is one head of one query; neighbouring threads share a row, and so read
// and add to neighbouring channels.
#include "bilinear.cuh"
#include "sums.cuh"

EXPORT constexpr int MOST_LEVELS = 16;

// A number, or an (x, y), for each point of each row.
EXPORT struct Points {
    Tensor tensor;  // [image][query][head][point]
    i64 level_stride, y_stride;
};

EXPORT struct AttentionParams {
    Tensor value;   // [image][channel][pixel][head]
    Tensor result;  // [image][channel][query][head]: the output, or its gradient
    Points locations, weights, grad_locations, grad_weights;
    i64 images, pixels, heads, channels, queries, points, level_count;
    i64 points_are_flat;  // whether they are numbered through all levels, and not within each
    i64 level_points[MOST_LEVELS];
    Tensor device_shapes;  // if it is absent, `shapes` has them
    i64 shapes[MOST_LEVELS][2];
    Sums sums;  // [image][pixel][head][channel]
};

struct Level {
    u32 height, width, first_pixel, first_point, points;
};

// False if the shapes are bad. Not a pointer that may be null, which would cost loads their address space.
struct Levels {
    const Level* all;
    bool are_good;

    DEVICE explicit operator bool() const { return are_good; }
    DEVICE const Level& operator[](int nth) const { return all[nth]; }
};

// Reads the levels into shared memory, and checks them: shapes on the device have not been.
DEVICE Levels read_levels(const AttentionParams& p) {
    __shared__ Level levels[MOST_LEVELS];
    __shared__ u32 are_good;
    if (threadIdx.x == 0) {
        u64 pixels = 0, points = 0;
        bool is_good = true;
#pragma unroll 1
        for (int nth = 0; nth < p.level_count; nth++) {
            auto side = [&](int axis) -> u64 { return p.device_shapes.data ? load_integer(p.device_shapes, p.device_shapes.at(nth, axis)) : p.shapes[nth][axis]; };
            u64 height = side(0), width = side(1);
            levels[nth] = {u32(height), u32(width), u32(pixels), u32(points), u32(p.level_points[nth])};
            pixels += height * width, points += p.level_points[nth];
            is_good &= height - 1 < p.pixels && width - 1 < p.pixels && pixels <= p.pixels;
        }
        are_good = is_good && pixels == p.pixels;
    }
    __syncthreads();
    return {levels, are_good != 0};
}

// This thread's row, and which of its `parts` it has.
struct Row {
    i64 image;
    u32 query, head, part;

    DEVICE Row(const AttentionParams& p, i64 parts) : image(thread_index()) {
        part = peel(image, parts), head = peel(image, p.heads), query = peel(image, p.queries);
    }

    DEVICE i64 of(const Tensor& result, i64 channel) const { return result.at(image, channel, query, head); }

    DEVICE i64 of(const AttentionParams& p, const Points& points, int level, u32 first_point, u32 point) const {
        return points.tensor.at(image, query, head, p.points_are_flat ? first_point + point : point) + level * points.level_stride;
    }
};

template <class F> struct Sample : Bilinear<F> {
    i64 corner;
    u32 width;

    DEVICE Sample(const AttentionParams& p, const Row& row, const Level& level, int nth, u32 point, bool for_gradient) : width(level.width) {
        i64 at = row.of(p, p.locations, nth, level.first_point, point);
        F x = load<F>(p.locations.tensor, at) * F(level.width) - F(0.5);
        F y = load<F>(p.locations.tensor, at + p.locations.y_stride) * F(level.height) - F(0.5);
        this->place(y, x, load<F>(p.weights.tensor, row.of(p, p.weights, nth, level.first_point, point)), level.height, level.width, for_gradient);
        corner = level.first_pixel + i64(this->top) * width + this->left;
    }

    DEVICE i64 pixel(int k) const { return corner + k / 2 * width + k % 2; }

    // The four corners, for up to four channels from `channel` on.
    template <class T> DEVICE void read(const AttentionParams& p, const Row& row, i64 channel, F (&values)[4][4]) const {
        for (int k = 0; k < 4; k++) {
            i64 at = p.value.at(row.image, channel, pixel(k), row.head);
            if (this->reads[k]) Access<T>::get_four(p.value, at, p.value.strides[1], int(p.channels - channel), values[k]);
        }
    }
};

template <class F, class Visit> DEVICE void for_each_sample(const AttentionParams& p, const Row& row, Levels levels, Visit visit) {
#pragma unroll 1
    for (int nth = 0; nth < p.level_count; nth++) {
        const Level level = levels[nth];
#pragma unroll 1
        for (u32 point = 0; point < level.points; point++) visit(Sample<F>(p, row, level, nth, point, false));
    }
}

// A thread for four channels of a row.
template <class T> DEVICE void attention(const AttentionParams& p) {
    typedef typename Access<T>::Real F;
    const Levels levels = read_levels(p);
    const Row row(p, (p.channels + 3) / 4);
    if (row.image >= p.images) return;
    const i64 channel = 4 * row.part;
    F sums[4];
    for (int c = 0; c < 4; c++) sums[c] = levels ? F(0) : not_a_number<F>();
    if (levels) for_each_sample<F>(p, row, levels, [&](const Sample<F>& sample) {
        F values[4][4] = {};
        sample.template read<T>(p, row, channel, values);
        for (int k = 0; k < 4; k++) for (int c = 0; c < 4; c++) sums[c] = fma(sample.weight(k), values[k][c], sums[c]);
    });
    Access<T>::set_four(p.result, row.of(p.result, channel), int(p.channels - channel), sums);
}
FOR_EACH_ACCESS(attention, AttentionParams)

// The gradients of locations and weights. A thread for each point of a row.
template <class T> DEVICE void attention_positions(const AttentionParams& p) {
    typedef typename Access<T>::Real F;
    const Levels levels = read_levels(p);
    const Row row(p, p.points);
    if (row.image >= p.images) return;
    // Found from the parameters, which hold even if the shapes are bad.
    u32 first_point = 0, end = 0;
    int nth = 0;
#pragma unroll
    for (int other = 0; other < MOST_LEVELS; other++) {
        end += u32(p.level_points[other]);
        if (end <= row.part) nth = other + 1, first_point = end;
    }
    const u32 point = row.part - first_point;
    F of_y = 0, of_x = 0, of_weight = 0;
    if (levels) {
        const Sample<F> sample(p, row, levels[nth], nth, point, true);
        F dots[4] = {};
#pragma unroll 1
        for (i64 channel = 0; channel < p.channels; channel += 4) {
            F values[4][4] = {}, grad[4] = {};
            sample.template read<T>(p, row, channel, values);
            Access<T>::get_four(p.result, row.of(p.result, channel), p.result.strides[1], int(p.channels - channel), grad);
            for (int k = 0; k < 4; k++) for (int c = 0; c < 4; c++) dots[k] = fma(grad[c], values[k][c], dots[k]);
        }
        sample.gradients(dots, of_y, of_x, of_weight);
        of_y *= F(levels[nth].height), of_x *= F(levels[nth].width);
    }
    if (p.grad_weights.tensor.data) store(p.grad_weights.tensor, row.of(p, p.grad_weights, nth, first_point, point), of_weight);
    if (!p.grad_locations.tensor.data) return;
    i64 at = row.of(p, p.grad_locations, nth, first_point, point);
    store(p.grad_locations.tensor, at, of_x);
    store(p.grad_locations.tensor, at + p.grad_locations.y_stride, of_y);
}
FOR_EACH_ACCESS(attention_positions, AttentionParams)

// The gradient of the value. A thread for each channel of a row.
template <class F> DEVICE void attention_scatter(const AttentionParams& p) {
    const Levels levels = read_levels(p);
    const Row row(p, p.channels);
    if (row.image >= p.images || !levels) return;
    const F grad = load<F>(p.result, row.of(p.result, row.part));
    accumulate<F>(p.sums, [&](auto add) {
        for_each_sample<F>(p, row, levels, [&](const Sample<F>& sample) {
            for (int k = 0; k < 4; k++) {
                if (sample.reads[k]) add(((row.image * p.pixels + sample.pixel(k)) * p.heads + row.head) * p.channels + row.part, sample.weight(k) * grad);
            }
        });
    });
}
FOR_EACH_REAL(attention_scatter, BLOCK, AttentionParams)
