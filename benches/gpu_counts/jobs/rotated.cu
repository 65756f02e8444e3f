// RoIAlign and crops of rotated boxes, with a thread for each output.
//
// The first tensor has the RoIs, and the integers are the sizes below. The first float is the scale.
struct Output {
    int rois, channels, height, width, rows, columns, ratio;
    int roi, channel, row, column;

    DEVICE Output(const int* sizes, int index)
        : rois(sizes[0]), channels(sizes[1]), height(sizes[2]), width(sizes[3]), rows(sizes[4]), columns(sizes[5]), ratio(sizes[6]), roi(index) {
        column = peel(roi, columns), row = peel(roi, rows), channel = peel(roi, channels);
    }
};

// Calls `visit(pixel, weight)` for the four corners of each sample. Pixels count on through the `planes` of each image.
template <class Visit> DEVICE void for_each_tap(const Arguments& p, const Output& output, int planes, Visit visit) {
    const float* box = p.input(0) + 6 * output.roi;
    const float scale = p.floats[0], x0 = box[1] * scale - 0.5f, y0 = box[2] * scale - 0.5f, width = box[3] * scale, height = box[4] * scale;
    const int start = int(box[0]) * planes * output.height * output.width;
    float sin, cos;
    sincospif(box[5] / 180, &sin, &cos);
    const float bin_height = height / output.rows, bin_width = width / output.columns;
    const int down = output.ratio > 0 ? output.ratio : ceilf(bin_height), across = output.ratio > 0 ? output.ratio : ceilf(bin_width);
    const float share = 1.f / (down * across), step_down = bin_height / down, step_across = bin_width / across;
    for (int i = 0; i < down; i++) {
        const float v = output.row * bin_height - height / 2 + (i + 0.5f) * step_down;
#pragma unroll 1
        for (int j = 0; j < across; j++) {
            const float u = output.column * bin_width - width / 2 + (j + 0.5f) * step_across;
            float y = y0 + v * cos - u * sin, x = x0 + v * sin + u * cos;
            if (y < -1 || y > output.height || x < -1 || x > output.width) continue;
            y = fminf(fmaxf(y, 0), output.height - 1), x = fminf(fmaxf(x, 0), output.width - 1);
            const int top = y, left = x, bottom = min(top + 1, output.height - 1), right = min(left + 1, output.width - 1);
            for (int k = 0; k < 4; k++) {
                const float weight = (k / 2 ? y - top : 1 - (y - top)) * share * (k % 2 ? x - left : 1 - (x - left));
                visit(start + (k / 2 ? bottom : top) * output.width + (k % 2 ? right : left), weight);
            }
        }
    }
}

PLAIN_KERNEL(plain_rotated_forward) {
    const Output output(p.integers, plain_index());
    if (output.roi >= output.rois) return;
    const float* plane = p.input(1) + output.channel * output.height * output.width;
    float sum = 0;
    for_each_tap(p, output, output.channels, [&](int pixel, float weight) { sum += weight * plane[pixel]; });
    p.output(2)[plain_index()] = sum;
}

PLAIN_KERNEL(plain_rotated_backward) {
    const Output output(p.integers, plain_index());
    if (output.roi >= output.rois) return;
    float* plane = p.output(2) + output.channel * output.height * output.width;
    const float grad = p.input(1)[plain_index()];
    for_each_tap(p, output, output.channels, [&](int pixel, float weight) { atomicAdd(&plane[pixel], weight * grad); });
}

// It reads decoded bytes in place. The other floats are the mean and the inverse of the deviation.
PLAIN_KERNEL(plain_rotated_crop) {
    const Output output(p.integers, plain_index());
    if (output.roi >= output.rois) return;
    const unsigned char* bytes = p.input<unsigned char>(1) + output.channel;
    float sum = 0;
    for_each_tap(p, output, 1, [&](int pixel, float weight) { sum += weight * bytes[pixel * output.channels]; });
    p.output(2)[plain_index()] = (sum - p.floats[1]) * p.floats[2];
}
