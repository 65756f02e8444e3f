// Forward of every RoI operator whose boxes are upright.
#include "roi_patch.cuh"

template <class T> DEVICE void roi_linear(const RoiParams& p) { pool_linear<T>(p, StoreFour<T>()); }
FOR_EACH_ACCESS(roi_linear, RoiParams)

template <class T> DEVICE void roi_max(const RoiParams& p) {
    typedef typename Access<T>::Real F;
    __shared__ Roi roi;
    __shared__ Span spans[2][PATCH];
    const Job job(p);
    if (threadIdx.x == 0) roi = read_roi(p, job.roi);
    __syncthreads();
    if (threadIdx.x < 2 * PATCH) {
        int axis = threadIdx.x / PATCH, bin = threadIdx.x % PATCH;
        i64 first = axis ? job.first_bin[1] : job.first_bin[0];
        spans[axis][bin] = roi.image < 0 ? Span{0, 0} : span(MAX, roi.axes[axis], first + bin);
    }
    __syncthreads();

    const Level& level = p.levels[0];
#pragma unroll 1
    for (int index = threadIdx.x; index < job.items(); index += BLOCK) {
        const Item item(p, job, index);
        Span rows = spans[0][item.row], columns = spans[1][item.column];
        bool is_empty = rows.first >= rows.end || columns.first >= columns.end;
        F best[4];
        int places[4];
        for (int k = 0; k < 4; k++) {
            best[k] = is_empty && roi.image >= 0 ? F(0) : not_a_number<F>();
            places[k] = is_empty ? -1 : int(rows.first * level.size[1] + columns.first);
        }
#pragma unroll 1
        for (int y = rows.first; y < rows.end; y++) {
#pragma unroll 1
            for (int x = columns.first; x < columns.end; x++) {
                F values[4] = {};
                Access<T>::get_four(level.map, level.map.at(roi.image, item.channel, y, x), level.map.strides[1], item.count, values);
                for (int k = 0; k < 4; k++) {
                    // Any number beats the NaN that a bin starts with.
                    if (!(values[k] <= best[k]) && values[k] == values[k]) {
                        best[k] = values[k];
                        places[k] = int(y * level.size[1] + x);
                    }
                }
            }
        }
        Access<T>::set_four(p.pooled, item.in(p.pooled, job), item.count, best);
        for (int k = 0; k < 4; k++) {
            if (p.argmax.data && k < item.count) element<int>(p.argmax, item.in(p.argmax, job) + k * p.argmax.strides[1]) = places[k];
        }
    }
}
FOR_EACH_ACCESS(roi_max, RoiParams)
