// The upright RoI operators. The tensors are a map, RoIs, the pooled tensor, and then one that some kernels need.
// The integers are the RoIs to do, the map's channels, height and width, the pooled channels, the bins along a side, the
// sampling ratio and whether boxes are aligned. The first float is the scale.

struct Output {
    int index, roi, channel, row, column, height, width, bins;
    bool exists;
    const float* box;

    // With `chosen`, only those RoIs are done, which is how a level of a pyramid is pooled without a copy.
    DEVICE Output(const Arguments& p, const int* chosen = nullptr) : index(plain_index()), height(p.integers[2]), width(p.integers[3]), bins(p.integers[5]) {
        const int each = p.integers[4] * bins * bins;
        exists = index < p.integers[0] * each;
        roi = index, column = peel(roi, bins), row = peel(roi, bins), channel = peel(roi, p.integers[4]);
        if (chosen && exists) index += (chosen[roi] - roi) * each, roi = chosen[roi];
        box = p.input(1) + 5 * roi;
    }

    DEVICE int plane(const Arguments& p, bool is_position_sensitive) const {
        const int own = is_position_sensitive ? (channel * bins + row) * bins + column : channel;
        return (int(box[0]) * p.integers[1] + own) * height * width;
    }
};

// Calls `visit(pixel, weight)` for the four pixels of each sample.
template <class Visit> DEVICE void for_each_sample(const Arguments& p, const Output& out, Visit visit) {
    const float scale = p.floats[0], shift = p.integers[7] ? 0.5f : 0, least = p.integers[7] ? -1e30f : 1;
    const float left = out.box[1] * scale - shift, top = out.box[2] * scale - shift;
    const float bin_width = fmaxf(out.box[3] * scale - shift - left, least) / out.bins;
    const float bin_height = fmaxf(out.box[4] * scale - shift - top, least) / out.bins;
    const int ratio = p.integers[6], down = ratio > 0 ? ratio : int(ceilf(bin_height)), across = ratio > 0 ? ratio : int(ceilf(bin_width));
    const float share = 1.0f / max(down * across, 1);
    for (int i = 0; i < down; i++) {
        const float y = top + out.row * bin_height + (i + 0.5f) * bin_height / down;
        for (int j = 0; j < across; j++) {
            const float x = left + out.column * bin_width + (j + 0.5f) * bin_width / across;
            if (y < -1 || y > out.height || x < -1 || x > out.width) continue;
            const float v = fminf(fmaxf(y, 0), out.height - 1), u = fminf(fmaxf(x, 0), out.width - 1);
            const int y0 = int(v), x0 = int(u), y1 = min(y0 + 1, out.height - 1), x1 = min(x0 + 1, out.width - 1);
            const float below = (v - y0) * share, above = share - below, right = u - x0;
            visit(y0 * out.width + x0, above * (1 - right)), visit(y0 * out.width + x1, above * right);
            visit(y1 * out.width + x0, below * (1 - right)), visit(y1 * out.width + x1, below * right);
        }
    }
}

template <class T> DEVICE float sampled(const Arguments& p, const Output& out, const T* plane, int step) {
    float sum = 0;
    for_each_sample(p, out, [&](int pixel, float weight) { sum += weight * plane[pixel * step]; });
    return sum;
}

DEVICE void align_forward(const Arguments& p, const Output& out, bool is_position_sensitive) {
    if (out.exists) p.output(2)[out.index] = sampled(p, out, p.input(0) + out.plane(p, is_position_sensitive), 1);
}

DEVICE void align_backward(const Arguments& p, const Output& out, bool is_position_sensitive) {
    if (!out.exists) return;
    float* plane = p.output(0) + out.plane(p, is_position_sensitive);
    const float grad = p.input(2)[out.index];
    for_each_sample(p, out, [&](int pixel, float weight) { atomicAdd(plane + pixel, weight * grad); });
}

PLAIN_KERNEL(plain_roi_align) { align_forward(p, Output(p), false); }
PLAIN_KERNEL(plain_roi_align_backward) { align_backward(p, Output(p), false); }
PLAIN_KERNEL(plain_level_align) { align_forward(p, Output(p, p.input<int>(3)), false); }
PLAIN_KERNEL(plain_level_align_backward) { align_backward(p, Output(p, p.input<int>(3)), false); }
PLAIN_KERNEL(plain_ps_roi_align) { align_forward(p, Output(p), true); }
PLAIN_KERNEL(plain_ps_roi_align_backward) { align_backward(p, Output(p), true); }

// It reads one image of bytes with the channels last, in place. The second and third floats are the mean and 1 / std.
PLAIN_KERNEL(plain_crop_boxes) {
    const Output out(p);
    if (out.exists) p.output(2)[out.index] = (sampled(p, out, p.input<unsigned char>(0) + out.channel, p.integers[1]) - p.floats[1]) * p.floats[2];
}

// The whole pixels of a bin.
struct Pixels {
    int top, bottom, left, right;

    DEVICE Pixels(const Arguments& p, const Output& out, bool is_maximum) {
        auto edges = [&](float low, float high, int bin, int size, int& first, int& end) {
            const int start = int(roundf(low * p.floats[0])), last = size - !is_maximum;
            const float bin_size = float(max(int(roundf(high * p.floats[0])) - start + is_maximum, 1)) / out.bins;
            first = min(max(start + int(floorf(bin * bin_size)), 0), last);
            end = min(max(start + int(ceilf((bin + 1) * bin_size)), 0), last);
        };
        edges(out.box[2], out.box[4], out.row, out.height, top, bottom);
        edges(out.box[1], out.box[3], out.column, out.width, left, right);
    }

    DEVICE int count() const { return (bottom - top) * (right - left); }

    template <class Visit> DEVICE void for_each(int width, Visit visit) const {
        for (int y = top; y < bottom; y++) for (int x = left; x < right; x++) visit(y * width + x);
    }
};

PLAIN_KERNEL(plain_roi_pool) {
    const Output out(p);
    if (!out.exists) return;
    const Pixels pixels(p, out, true);
    const float* plane = p.input(0) + out.plane(p, false);
    float best = pixels.count() ? -infinity<float>() : 0;
    int place = -1;
    pixels.for_each(out.width, [&](int pixel) { if (plane[pixel] > best) best = plane[pixel], place = pixel; });
    p.output(2)[out.index] = best, p.output<int>(3)[out.index] = place;
}

PLAIN_KERNEL(plain_roi_pool_backward) {
    const Output out(p);
    if (!out.exists) return;
    const int place = p.input<int>(3)[out.index];
    if (place >= 0) atomicAdd(p.output(0) + out.plane(p, false) + place, p.input(2)[out.index]);
}

PLAIN_KERNEL(plain_ps_roi_pool) {
    const Output out(p);
    if (!out.exists) return;
    const Pixels pixels(p, out, false);
    const float* plane = p.input(0) + out.plane(p, true);
    float sum = 0;
    pixels.for_each(out.width, [&](int pixel) { sum += plane[pixel]; });
    p.output(2)[out.index] = sum / max(pixels.count(), 1);
}

PLAIN_KERNEL(plain_ps_roi_pool_backward) {
    const Output out(p);
    if (!out.exists) return;
    const Pixels pixels(p, out, false);
    float* plane = p.output(0) + out.plane(p, true);
    const float each = p.input(2)[out.index] / max(pixels.count(), 1);
    pixels.for_each(out.width, [&](int pixel) { atomicAdd(plane + pixel, each); });
}
