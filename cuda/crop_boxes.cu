// Crops: the forward kernels of RoIAlign, which here also read integers, and normalise what they store.
//
// A launch has at most four channels, so a thread has all those of one pixel of a crop.
#define IS_CROP true
#include "roi_patch.cuh"
#include "rotated_samples.cuh"

EXPORT struct Normalisation {
    double mean[4], factor[4];
};

EXPORT struct UprightCropParams {
    RoiParams pooling;
    Normalisation normalisation;
};

EXPORT struct RotatedCropParams {
    RotatedParams pooling;
    Normalisation normalisation;
};

struct StoreNormalised {
    const Normalisation& by;

    template <class F> DEVICE void operator()(const Tensor& crops, i64 at, int count, const F* values) const {
        for (int k = 0; k < 4; k++) {
            if (k < count) store(crops, at + k * crops.strides[1], (values[k] - F(by.mean[k])) * F(by.factor[k]));
        }
    }
};

#define FOR_EACH_PIXEL_TYPE(name, Params)                                          \
    FOR_EACH_ACCESS(name, Params, LEAN_KERNEL)                                     \
    LEAN_KERNEL(BLOCK) name##_uint8(const Params p) { name<unsigned char>(p); }   \
    LEAN_KERNEL(BLOCK) name##_uint16(const Params p) { name<unsigned short>(p); } \
    LEAN_KERNEL(BLOCK) name##_int16(const Params p) { name<short>(p); }

template <class T> DEVICE void crop_upright(const UprightCropParams& p) {
    pool_linear<T, 4>(p.pooling, StoreNormalised{p.normalisation});
}
FOR_EACH_PIXEL_TYPE(crop_upright, UprightCropParams)

template <class T> DEVICE void crop_rotated(const RotatedCropParams& p) {
    // Few images have four channels, and the code for reading them at once would take too many registers.
    RotatedParams pooling = p.pooling;
    pooling.map.has_quads = false;
    pool_bin_by_bin<T>(pooling, read_portion(pooling), StoreNormalised{p.normalisation});
}
FOR_EACH_PIXEL_TYPE(crop_rotated, RotatedCropParams)
