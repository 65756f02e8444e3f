// Passes over a whole tensor: copies, sums and bounds.
#include "sums.cuh"

// Calls `visit` with the tensor's data as a pointer of its type, so that a loop need not ask for each element.
// The tensor can be float64 only if `F` is.
template <class F, class Visit> DEVICE void with_data(const Tensor& tensor, Visit visit) {
    if (sizeof(F) == 8 && tensor.dtype == F64) visit(reinterpret_cast<F*>(tensor.data));
    else if (tensor.dtype == F32) visit(reinterpret_cast<float*>(tensor.data));
    else if (tensor.dtype == F16) visit(reinterpret_cast<Half*>(tensor.data));
    else visit(reinterpret_cast<Bfloat*>(tensor.data));
}

EXPORT constexpr int TILE = 64;

EXPORT struct ConvertParams {
    Tensor source, target;
    Tensor bias;  // added if it is present. It varies along the last axis alone
    i64 shape[4];
    i64 is_transposing;
};

// A block copies a tile of the last two axes through shared memory. It reads along the last axis, and writes along the
// one before if it `is_transposing`.
template <class F> DEVICE void convert(const ConvertParams& p) {
    constexpr u32 LINES = BLOCK / TILE;
    __shared__ F tile[TILE * (TILE + 1)];
    u32 a = blockIdx.x;
    const i64 left = i64(peel(a, u32((p.shape[3] + TILE - 1) / TILE))) * TILE;
    const i64 top = i64(peel(a, u32((p.shape[2] + TILE - 1) / TILE))) * TILE;
    const u32 b = peel(a, u32(p.shape[1])), lane = threadIdx.x % TILE, first = threadIdx.x / TILE;
    const u32 height = min(p.shape[2] - top, i64(TILE)), width = min(p.shape[3] - left, i64(TILE));
    if (lane < width) {
        const F bias = p.bias.data ? load<F>(p.bias, p.bias.at(0, 0, 0, left + lane)) : F(-0.f);
        const i64 start = p.source.at(a, b, top + first, left + lane);
        with_data<F>(p.source, [&](auto* from) {
            from += start;
#pragma unroll 4
            for (u32 line = first; line < height; line += LINES, from += LINES * p.source.strides[2]) tile[line * (TILE + 1) + lane] = F(*from) + bias;
        });
    }
    __syncthreads();
    const bool turns = p.is_transposing;
    if (lane >= (turns ? height : width)) return;
    const u32 row = turns ? lane : first, column = turns ? first : lane, lines = turns ? width : height;
    const i64 start = p.target.at(a, b, top + row, left + column), step = LINES * (turns ? p.target.strides[3] : p.target.strides[2]);
    with_data<F>(p.target, [&](auto* to) {
        to += start;
        u32 at = row * (TILE + 1) + column;
#pragma unroll 1
        for (u32 line = first; line < lines; line += LINES, to += step, at += turns ? LINES : LINES * (TILE + 1)) *to = tile[at];
    });
}
FOR_EACH_REAL(convert, BLOCK, ConvertParams)

EXPORT constexpr int BLOCK_PLANES = 128;
EXPORT constexpr int LARGEST_PLANE = 32;

// Both tensors are dense. One is [outer][channel][place] and the other [outer][place][channel].
EXPORT struct PlanesParams {
    Tensor source, target;
    i64 planes, channels, area;  // `planes` counts the channels of all outer indices
    i64 is_source_planar;
};

// A thread's `area` elements of one tensor, and their slots in the block's planes. Neighbours take adjacent elements.
struct PlaneWalk {
    i64 start;
    u32 step, slot, slot_step;
};

// Transposes planes so small that they would leave most of a tile empty, such as the 3 x 3 of a convolution's weight.
template <class F> DEVICE void transpose_planes(const PlanesParams& p) {
    __shared__ F slots[BLOCK_PLANES * LARGEST_PLANE];
    const u32 first = blockIdx.x * BLOCK_PLANES, planes = min(u32(p.planes) - first, BLOCK_PLANES), area = p.area;
    const u32 plane = first + threadIdx.x, channels = p.channels, channel = plane % channels;
    const PlaneWalk planar = {i64(first) * area + threadIdx.x, planes, threadIdx.x, planes};
    const PlaneWalk across = {i64(plane - channel) * area + channel, channels, threadIdx.x * area, 1};
    const PlaneWalk in = p.is_source_planar ? planar : across, out = p.is_source_planar ? across : planar;
    const u32 count = threadIdx.x < planes ? area : 0;
    with_data<F>(p.source, [&](auto* from) {
        from += in.start;
        F* slot = slots + in.slot;
#pragma unroll 3
        for (u32 nth = 0; nth < count; nth++, from += in.step, slot += in.slot_step) *slot = F(*from);
    });
    __syncthreads();
    with_data<F>(p.target, [&](auto* to) {
        to += out.start;
        const F* slot = slots + out.slot;
#pragma unroll 1
        for (u32 nth = 0; nth < count; nth++, to += out.step, slot += out.slot_step) *to = *slot;
    });
}
FOR_EACH_REAL(transpose_planes, BLOCK_PLANES, PlanesParams)

EXPORT constexpr int SUMMED_COLUMNS = 32;

EXPORT struct SumRowsParams {
    Tensor source;  // [row][column]
    Tensor target;  // [slab][column]
    i64 rows, columns, slab_rows;
};

// A block adds up a slab of rows for a few columns, always in the same order.
KERNEL(BLOCK) sum_rows(const SumRowsParams p) {
    constexpr u32 LINES = BLOCK / SUMMED_COLUMNS;
    __shared__ double sums[BLOCK];
    u32 slab = blockIdx.x;
    const u32 column = peel(slab, u32((p.columns + SUMMED_COLUMNS - 1) / SUMMED_COLUMNS)) * SUMMED_COLUMNS + threadIdx.x % SUMMED_COLUMNS;
    const i64 top = slab * p.slab_rows;
    const u32 first = threadIdx.x / SUMMED_COLUMNS, height = column < p.columns ? min(p.slab_rows, p.rows - top) : 0;
    double sum = 0;
    with_data<double>(p.source, [&](auto* from) {
        from += p.source.at(top + first, column);
#pragma unroll 4
        for (u32 line = first; line < height; line += LINES, from += LINES * p.source.strides[0]) sum += *from;
    });
    sums[threadIdx.x] = sum;
    __syncthreads();
    if (first > 0 || column >= p.columns) return;
    for (u32 line = 1; line < LINES; line++) sum += sums[line * SUMMED_COLUMNS + threadIdx.x];
    store(p.target, p.target.at(slab, column), sum);
}

EXPORT struct MagnitudeParams {
    Tensor source;
    i64 shape[4];
    u64* largest;
};

// Raises the one double at `largest` to the largest finite magnitude in `source`. Such doubles are ordered as integers.
KERNEL(BLOCK) largest_magnitude(const MagnitudeParams p) {
    __shared__ u32 high, low;  // apart, because in shared memory an atomic of 64 bits is a loop of tries
    if (threadIdx.x == 0) high = low = 0;
    __syncthreads();
    i64 a = thread_index(), d = peel(a, p.shape[3]), c = peel(a, p.shape[2]), b = peel(a, p.shape[1]);
    const double magnitude = a < p.shape[0] ? fabs(load_number(p.source, p.source.at(a, b, c, d))) : 0;
    const u64 bits = is_finite(magnitude) ? __double_as_longlong(magnitude) : 0;
    atomicMax(&high, u32(bits >> 32));
    __syncthreads();
    if (u32(bits >> 32) == high && u32(bits)) atomicMax(&low, u32(bits));
    __syncthreads();
    if (threadIdx.x == 0) atomicMax(p.largest, u64(high) << 32 | low);
}

// Adds the fixed-point sums to the others.
template <class F> DEVICE void unfix(const Sums& sums) {
    i64 at = thread_index();
    if (at >= sums.len) return;
    const FixedPoint point(sums);
    double scaled = i64(sums.fixed[at * (sizeof(F) / 4)]);
    if (sizeof(F) == 8) scaled += i64(sums.fixed[2 * at + 1]) / point.fine;
    reinterpret_cast<F*>(sums.values)[at] += F(scaled * point.down[0] * point.down[1]);
}
FOR_EACH_REAL(unfix, BLOCK, Sums)
