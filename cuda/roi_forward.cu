// Forward of every RoI operator whose boxes are upright.
#include "roi_patch.cuh"

template <class T> DEVICE void roi_linear(const RoiParams& p) { pool_linear<T, ITEM_CHANNELS>(p, StoreChannels<T>()); }
FOR_EACH_ACCESS(roi_linear, RoiParams, LEAN_KERNEL)

template <class T> DEVICE void roi_max(const RoiParams& p) {
    typedef typename Access<T>::Real F;
    __shared__ Job job;
    __shared__ Span spans[2][PATCH];
    if (threadIdx.x < 2) job.set(p, threadIdx.x);
    __syncthreads();
    if (threadIdx.x < 2 * PATCH) {
        int axis = threadIdx.x / PATCH, bin = threadIdx.x % PATCH;
        spans[axis][bin] = job.image < 0 ? Span{0, 0} : span(MAX, job.axes[axis], job.first_bin[axis] + bin);
    }
    __syncthreads();

    const Tensor& map = p.levels[0].map;
    const u32 width = p.levels[0].size[1];
#pragma unroll 1
    for (int index = threadIdx.x; index < job.items(ITEM_CHANNELS); index += blockDim.x) {
        const Item<ITEM_CHANNELS> item(p, job, index);
        const Span rows = spans[0][item.row], columns = spans[1][item.column];
        const bool is_empty = rows.first >= rows.end || columns.first >= columns.end;
        F best[ITEM_CHANNELS], values[ITEM_CHANNELS] = {};
        int places[ITEM_CHANNELS];
        for (int k = 0; k < ITEM_CHANNELS; k++) {
            best[k] = is_empty && job.image >= 0 ? F(0) : not_a_number<F>();
            places[k] = is_empty ? -1 : int(rows.first * width + columns.first);
        }
#pragma unroll 1
        for (int y = rows.first; y < rows.end; y++) {
            i64 at = map.at(job.image, item.channel, y, columns.first);
#pragma unroll 1
            for (int x = columns.first; x < columns.end; x++, at += map.strides[3]) {
                get_channels<T>(map, at, map.strides[1], item.count, values);
                for (int k = 0; k < ITEM_CHANNELS; k++) {
                    // Any number beats the NaN that a bin starts with.
                    if (!(values[k] <= best[k]) && values[k] == values[k]) best[k] = values[k], places[k] = int(y * width + x);
                }
            }
        }
        StoreChannels<T>()(p.pooled, item.in(p.pooled, job), item.count, best);
        if (!p.argmax.data) continue;
        int* place = &element<int>(p.argmax, item.in(p.argmax, job));
        for (int k = 0; k < ITEM_CHANNELS; k++, place += p.argmax.strides[1]) if (k < item.count) *place = places[k];
    }
}
FOR_EACH_ACCESS(roi_max, RoiParams, LEAN_KERNEL)
