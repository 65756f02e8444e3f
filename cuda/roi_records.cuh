// What the backward passes of the upright RoI operators learn about the boxes first, so that they read each only once.
#pragma once
#include "roi.cuh"

EXPORT struct RoiBackwardParams {
    RoiParams pooling;
    // There is a record for each patch of each RoI, in order. A patch has at most `patch_bins` along each axis.
    i64 records, patches[2], patch_bins;
    char *windows, *geometry;  // a `Window` and a `Geometry` for each record
    char* ranges;              // a `Range` for each level of each image, zero at first
    i64 tile[2];               // in a scatter: the pixels that a block owns along each axis
};

// The pixels that a record may read.
struct __align__(16) Window {
    int level, image;
    Span spans[2];
    float heaviest[2];  // along each axis, no pixel has more weight in one bin
};

struct Geometry {
    Axis axes[2];
    i64 first_bin[2];
    i64 roi;
};

// All records of one level of one image lie in this range. Others do too, unless the boxes are sorted by image.
struct Range {
    u32 inverted_first, end;  // both only grow from zero
    u32 needs_double;         // whether any of those records has an axis that is no `FloatAxis`

    DEVICE u32 first() const { return min(~inverted_first, end); }
};

EXPORT_BYTES(WINDOW_BYTES, sizeof(Window));
EXPORT_BYTES(GEOMETRY_BYTES, sizeof(Geometry));
EXPORT_BYTES(RANGE_BYTES, sizeof(Range));

DEVICE Window& window_of(const RoiBackwardParams& p, u32 record) { return reinterpret_cast<Window*>(p.windows)[record]; }
DEVICE Geometry& geometry_of(const RoiBackwardParams& p, u32 record) { return reinterpret_cast<Geometry*>(p.geometry)[record]; }
DEVICE Range& range_of(const RoiBackwardParams& p, int image, int level) {
    return reinterpret_cast<Range*>(p.ranges)[image * p.pooling.level_count + level];
}

DEVICE bool meet(Span a, Span b) { return (a.first < b.end) & (b.first < a.end); }
