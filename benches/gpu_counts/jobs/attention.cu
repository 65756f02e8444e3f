// Deformable attention, with a thread for each channel of each head of each query.
//
// The tensors start with the value, the levels as (height, width, first pixel), the locations and the weights.
struct Layer {
    int images, pixels, heads, channels, queries, levels, points;

    DEVICE explicit Layer(const int* sizes)
        : images(sizes[0]), pixels(sizes[1]), heads(sizes[2]), channels(sizes[3]), queries(sizes[4]), levels(sizes[5]), points(sizes[6]) {}

    DEVICE int outputs() const { return images * queries * heads * channels; }
};

struct Sample {
    int index, height, width, offsets[4];
    float weight, down, right;
    bool is_inside, reads[4];

    DEVICE float share(int corner) const { return (corner / 2 ? down : 1 - down) * (corner % 2 ? right : 1 - right); }
};

template <class Visit> DEVICE void for_each_sample(const Arguments& p, const Layer& layer, int output, Visit visit) {
    const int row = output / layer.channels, stride = layer.heads * layer.channels;
    const int start = output / (layer.queries * stride) * layer.pixels * stride + output % stride;
    Sample sample;
    sample.index = row * layer.levels * layer.points;
    for (int level = 0; level < layer.levels; level++) {
        const int* shape = p.input<int>(1) + 3 * level;
        const int height = sample.height = shape[0], width = sample.width = shape[1], first = start + shape[2] * stride;
        for (int point = 0; point < layer.points; point++, sample.index++) {
            const float2 location = p.input<float2>(2)[sample.index];
            const float x = location.x * width - 0.5f, y = location.y * height - 0.5f;
            const int top = floorf(y), left = floorf(x), corner = first + (top * width + left) * stride;
            sample.weight = p.input(3)[sample.index], sample.down = y - top, sample.right = x - left;
            sample.is_inside = y > -1 && x > -1 && y < height && x < width;
            for (int k = 0; k < 4; k++) {
                sample.offsets[k] = corner + (k / 2 * width + k % 2) * stride;
                sample.reads[k] = (k / 2 ? top + 1 < height : top >= 0) && (k % 2 ? left + 1 < width : left >= 0);
            }
            visit(sample);
        }
    }
}

PLAIN_KERNEL(plain_attention) {
    const Layer layer(p.integers);
    const int output = plain_index();
    if (output >= layer.outputs()) return;
    float sum = 0;
    for_each_sample(p, layer, output, [&](const Sample& sample) {
        if (!sample.is_inside) return;
        float value = 0;
        for (int k = 0; k < 4; k++) if (sample.reads[k]) value += sample.share(k) * p.input(0)[sample.offsets[k]];
        sum += sample.weight * value;
    });
    p.output(4)[output] = sum;
}

// For heads of 32 channels, so that a warp can add up a point's gradients with shuffles.
PLAIN_KERNEL(plain_attention_backward) {
    const Layer layer(p.integers);
    const int output = plain_index();
    if (output >= layer.outputs()) return;
    const float grad = p.input(4)[output];
    for_each_sample(p, layer, output, [&](const Sample& sample) {
        float of_x = 0, of_y = 0, of_weight = 0;
        if (sample.is_inside) {
            const float weighted = grad * sample.weight;
            float values[4] = {};
            for (int k = 0; k < 4; k++) {
                if (!sample.reads[k]) continue;
                values[k] = p.input(0)[sample.offsets[k]];
                atomicAdd(&p.output(5)[sample.offsets[k]], sample.share(k) * weighted);
                of_weight += sample.share(k) * values[k];
            }
            of_weight *= grad;
            of_x = ((values[1] - values[0]) * (1 - sample.down) + (values[3] - values[2]) * sample.down) * weighted * sample.width;
            of_y = ((values[2] - values[0]) * (1 - sample.right) + (values[3] - values[1]) * sample.right) * weighted * sample.height;
            for (int step = 16; step > 0; step /= 2) {
                of_x += __shfl_down_sync(~0u, of_x, step);
                of_y += __shfl_down_sync(~0u, of_y, step);
                of_weight += __shfl_down_sync(~0u, of_weight, step);
            }
        }
        if (threadIdx.x % 32 == 0) p.output<float2>(6)[sample.index] = {of_x, of_y}, p.output(7)[sample.index] = of_weight;
    });
}
