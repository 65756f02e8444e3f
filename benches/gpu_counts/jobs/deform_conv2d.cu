// Deformable convolution of 3 x 3 taps, with padding 1 and one offset group. The integers are images, channels, height
// and width, and the first tensors are offset and mask. Columns are [image][channel][tap][pixel], so that the matrix
// products read and write NCHW with no copy.
constexpr int TAPS = 9;

struct Tap {
    int corner;
    float down, right, mask;
    bool reads[4];

    DEVICE Tap(const Arguments& p, int image, int tap, int row, int column) {
        const int height = p.integers[2], width = p.integers[3], pixels = height * width, pixel = row * width + column;
        const int plane = image * TAPS + tap;
        const float y = row - 1 + tap / 3 + p.input(0)[2 * plane * pixels + pixel];
        const float x = column - 1 + tap % 3 + p.input(0)[(2 * plane + 1) * pixels + pixel];
        const int top = int(floorf(y)), left = int(floorf(x));
        corner = top * width + left, down = y - top, right = x - left, mask = p.input(1)[plane * pixels + pixel];
        for (int k = 0; k < 4; k++) reads[k] = u32(top + k / 2) < height && u32(left + k % 2) < width;
    }

    DEVICE int at(const Arguments& p, int k) const { return corner + k / 2 * p.integers[3] + k % 2; }
    DEVICE float weight(int k) const { return (k / 2 ? down : 1 - down) * (k % 2 ? right : 1 - right); }
};

// A thread for each channel of each pixel.
PLAIN_KERNEL(plain_deform_columns) {
    const int width = p.integers[3], pixels = p.integers[2] * width;
    int plane = plain_index();
    const int pixel = peel(plane, pixels), image = plane / p.integers[1];
    if (image >= p.integers[0]) return;
    const float* input = p.input(2) + plane * pixels;
    for (int nth = 0; nth < TAPS; nth++) {
        const Tap tap(p, image, nth, pixel / width, pixel % width);
        float sum = 0;
        for (int k = 0; k < 4; k++) if (tap.reads[k]) sum += tap.weight(k) * input[tap.at(p, k)];
        p.output(3)[(plane * TAPS + nth) * pixels + pixel] = sum * tap.mask;
    }
}

// A thread for each element of the columns' gradient.
PLAIN_KERNEL(plain_deform_scatter) {
    const int width = p.integers[3], pixels = p.integers[2] * width;
    int plane = plain_index();
    const int pixel = peel(plane, pixels), nth = peel(plane, TAPS), image = plane / p.integers[1];
    if (image >= p.integers[0]) return;
    const Tap tap(p, image, nth, pixel / width, pixel % width);
    const float grad = p.input(2)[plain_index()] * tap.mask;
    for (int k = 0; k < 4; k++) {
        if (tap.reads[k] && tap.weight(k) != 0) atomicAdd(&p.output(3)[plane * pixels + tap.at(p, k)], tap.weight(k) * grad);
    }
}

// A thread for each tap of each pixel, which gives the gradients of both offsets and of the mask.
PLAIN_KERNEL(plain_deform_positions) {
    const int channels = p.integers[1], width = p.integers[3], pixels = p.integers[2] * width;
    int image = plain_index();
    const int pixel = peel(image, pixels), nth = peel(image, TAPS);
    if (image >= p.integers[0]) return;
    const Tap tap(p, image, nth, pixel / width, pixel % width);
    float dots[4] = {};
    for (int plane = image * channels; plane < (image + 1) * channels; plane++) {
        const float grad = p.input(3)[(plane * TAPS + nth) * pixels + pixel];
        for (int k = 0; k < 4; k++) if (tap.reads[k]) dots[k] += grad * p.input(2)[plane * pixels + tap.at(p, k)];
    }
    const float upper = dots[0] + (dots[1] - dots[0]) * tap.right, lower = dots[2] + (dots[3] - dots[2]) * tap.right;
    const int plane = image * TAPS + nth;
    p.output(4)[2 * plane * pixels + pixel] = (lower - upper) * tap.mask;
    p.output(4)[(2 * plane + 1) * pixels + pixel] = ((dots[1] - dots[0]) * (1 - tap.down) + (dots[3] - dots[2]) * tap.down) * tap.mask;
    p.output(5)[plane * pixels + pixel] = upper + (lower - upper) * tap.down;
}

// A warp for each filter of each image. The tensors are the gradients of the output and of the bias.
PLAIN_KERNEL(plain_deform_bias) {
    const int pixels = p.integers[2] * p.integers[3], plane = plain_index() / 32;
    if (plane >= p.integers[0] * p.integers[1]) return;
    float sum = 0;
    for (int pixel = threadIdx.x % 32; pixel < pixels; pixel += 32) sum += p.input(0)[plane * pixels + pixel];
    for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    if (threadIdx.x % 32 == 0) atomicAdd(&p.output(1)[plane % p.integers[1]], sum);
}
