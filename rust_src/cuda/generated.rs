//! Generated from the files in `cuda/` by `cuda/build.py`. Do not edit: run `make ptx`.

// common.cuh
pub const BLOCK: usize = 256;
pub const F16: u64 = 0;
pub const BF16: u64 = 1;
pub const F32: u64 = 2;
pub const F64: u64 = 3;
pub const I8: u64 = 4;
pub const I16: u64 = 5;
pub const I32: u64 = 6;
pub const I64: u64 = 7;
pub const U8: u64 = 8;
pub const U16: u64 = 9;
pub const U32: u64 = 10;
pub const U64: u64 = 11;
pub const BOOL: u64 = 12;
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Tensor {
    pub data: u64,
    pub dtype: u64,
    pub strides: [u64; 4],
    pub has_quads: u64,
}
const _: () = assert!(size_of::<Tensor>() == 56);

// format.cuh
pub const XYXY: u64 = 0;
pub const XYWH: u64 = 1;
pub const CXCYWH: u64 = 2;

// metric.cuh
pub const IOU: u64 = 0;
pub const IOS: u64 = 1;
pub const IOF: u64 = 2;
pub const GIOU: u64 = 3;
pub const DIOU: u64 = 4;
pub const CIOU: u64 = 5;
pub const PROBIOU: u64 = 6;

// nms.cuh
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Ranked {
    pub order: u64,
    pub keys: u64,
}
const _: () = assert!(size_of::<Ranked>() == 16);
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Criterion {
    pub threshold: f64,
    pub float_threshold: f64,
    pub largest_integer: u64,
    pub metric: u64,
}
const _: () = assert!(size_of::<Criterion>() == 32);

// overlap.cuh
pub const TEAM: usize = 32;
pub const ROWS_PER_THREAD: usize = 32;
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct IouParams {
    pub boxes: [Tensor; 2],
    pub iou: Tensor,
    pub gradient: Tensor,
    pub images: u64,
    pub counts: [u64; 2],
    pub aligned: u64,
    pub metric: u64,
    pub is_swapped: u64,
    pub format: u64,
    pub prepared: u64,
    pub needs_double: u64,
}
const _: () = assert!(size_of::<IouParams>() == 296);

// roi.cuh
pub const MOST_LEVELS: usize = 16;
pub const SAMPLED: u64 = 0;
pub const MEAN: u64 = 1;
pub const MAX: u64 = 2;
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Level {
    pub map: Tensor,
    pub size: [u64; 2],
    pub scale: f64,
    pub least_area: f64,
    pub first_tile: u64,
}
const _: () = assert!(size_of::<Level>() == 96);
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct RoiParams {
    pub boxes: Tensor,
    pub pooled: Tensor,
    pub argmax: Tensor,
    pub index_columns: u64,
    pub rois: u64,
    pub images: u64,
    pub bins: [u64; 2],
    pub channels: u64,
    pub parts: u64,
    pub rule: u64,
    pub ratio: u64,
    pub aligned: u64,
    pub is_double: u64,
    pub block_channels: u64,
    pub level_count: u64,
    pub levels: [Level; MOST_LEVELS],
}
const _: () = assert!(size_of::<RoiParams>() == 1808);

// roi_patch.cuh
pub const PATCH: usize = 32;
pub const ITEM_CHANNELS: usize = 8;

// rotated_samples.cuh
pub const ROTATED_BLOCK_CHANNELS: usize = 128;
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct RotatedParams {
    pub map: Tensor,
    pub boxes: Tensor,
    pub pooled: Tensor,
    pub index_columns: u64,
    pub images: u64,
    pub channels: u64,
    pub size: [u64; 2],
    pub bins: [u64; 2],
    pub ratio: u64,
    pub is_double: u64,
    pub scale: f64,
    pub blocks_per_roi: u64,
    pub block_bins: u64,
    pub sums: Sums,
}
const _: () = assert!(size_of::<RotatedParams>() == 320);

// scatter_bins.cuh
pub const COUNTING_THREADS: usize = 1024;
pub const GROUP_TAPS: usize = 4;
pub const SLOTS_BYTES: usize = 8;
pub const RANK_BYTES: usize = 8;
pub const SPAN_BYTES: usize = 8;
pub const AXIS_BYTES: usize = 72;
pub const TAPS_BYTES: usize = 32;
pub const TALLY_BYTES: usize = 8;
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct RoiScatterParams {
    pub pooling: RoiParams,
    pub slots: u64,
    pub ranks: u64,
    pub rois: u64,
    pub spans: u64,
    pub axes: u64,
    pub tallies: u64,
    pub taps: u64,
    pub tap_groups: u64,
    pub tile: [u64; 2],
    pub tiles: [u64; 2],
}
const _: () = assert!(size_of::<RoiScatterParams>() == 1904);

// scatter_tile.cuh
pub const TILE_WORDS: usize = 4096;

// shortlist.cuh
pub const SHORTLIST: usize = 1024;
pub const DEPTH: usize = 32;
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Candidates {
    pub scores: Tensor,
    pub count: u64,
    pub classes: u64,
    pub best_class_only: u64,
    pub lanes_are_classes: u64,
    pub threshold: f64,
    pub capacity: u64,
    pub keys: u64,
    pub ids: u64,
    pub passed: u64,
}
const _: () = assert!(size_of::<Candidates>() == 128);

// sums.cuh
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Sums {
    pub values: u64,
    pub fixed: u64,
    pub largest: u64,
    pub factors: u64,
    pub len: u64,
    pub terms: u64,
    pub products: u64,
}
const _: () = assert!(size_of::<Sums>() == 56);

pub mod assign {
    #[allow(unused_imports)]
    use super::*;
    pub const TALLY_BYTES: usize = 32;
    pub const BOUNDS_BYTES: usize = 32;
    pub const BEST_BYTES: usize = 16;
    #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    pub struct AssignParams {
        pub scores: Tensor,
        pub boxes: Tensor,
        pub points: Tensor,
        pub truth: Tensor,
        pub labels: Tensor,
        pub regions: Tensor,
        pub pairs: Tensor,
        pub overlaps: Tensor,
        pub matches: Tensor,
        pub targets: Tensor,
        pub images: u64,
        pub point_count: u64,
        pub classes: u64,
        pub objects: u64,
        pub pair_count: u64,
        pub is_listed: u64,
        pub metric: u64,
        pub top_k: u64,
        pub final_k: u64,
        pub claims_only_positive: u64,
        pub keeps_only_positive: u64,
        pub alpha: f64,
        pub beta: f64,
        pub eps: f64,
        pub bounds: u64,
        pub tallies: u64,
        pub bests: u64,
        pub is_spoilt: u64,
    }
    const _: () = assert!(size_of::<AssignParams>() == 704);
}

pub mod box_iou {
    #[allow(unused_imports)]
    use super::*;
    pub const FLOAT_UPRIGHT_BYTES: usize = 32;
    pub const DOUBLE_UPRIGHT_BYTES: usize = 48;
}

pub mod box_iou_rotated {
    #[allow(unused_imports)]
    use super::*;
    pub const ROTATED_ROWS_PER_THREAD: usize = 8;
    pub const BOUNDED_BOX_BYTES: usize = 64;
}

pub mod crop_boxes {
    #[allow(unused_imports)]
    use super::*;
    #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    pub struct Normalisation {
        pub mean: [f64; 4],
        pub factor: [f64; 4],
    }
    const _: () = assert!(size_of::<Normalisation>() == 64);
    #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    pub struct UprightCropParams {
        pub pooling: RoiParams,
        pub normalisation: Normalisation,
    }
    const _: () = assert!(size_of::<UprightCropParams>() == 1872);
    #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    pub struct RotatedCropParams {
        pub pooling: RotatedParams,
        pub normalisation: Normalisation,
    }
    const _: () = assert!(size_of::<RotatedCropParams>() == 384);
}

pub mod deform_conv2d {
    #[allow(unused_imports)]
    use super::*;
    pub const THREADS: usize = 128;
    pub const PIECE_BYTES: usize = 16;
    pub const WIDE_TEAM_BITS: usize = 4;
    pub const WIDE_DEPTH: usize = 4;
    #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    pub struct DeformParams {
        pub offset: Tensor,
        pub mask: Tensor,
        pub grad_offset: Tensor,
        pub grad_mask: Tensor,
        pub input: u64,
        pub columns: u64,
        pub grad_columns: u64,
        pub sums: Sums,
        pub channels: u64,
        pub size: [u64; 2],
        pub group_channels: u64,
        pub offset_groups: u64,
        pub offset_group_channels: u64,
        pub kernel: [u64; 2],
        pub output: [u64; 2],
        pub stride: [u64; 2],
        pub padding: [u64; 2],
        pub dilation: [u64; 2],
        pub corner_steps: [u64; 4],
        pub first: u64,
        pub pixels: u64,
        pub run: u64,
        pub team_bits: u64,
        pub has_pieces: u64,
    }
    const _: () = assert!(size_of::<DeformParams>() == 504);
}

pub mod elementwise {
    #[allow(unused_imports)]
    use super::*;
    pub const TILE: usize = 64;
    pub const BLOCK_PLANES: usize = 128;
    pub const LARGEST_PLANE: usize = 32;
    pub const SUMMED_COLUMNS: usize = 32;
    #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    pub struct ConvertParams {
        pub source: Tensor,
        pub target: Tensor,
        pub bias: Tensor,
        pub shape: [u64; 4],
        pub is_transposing: u64,
    }
    const _: () = assert!(size_of::<ConvertParams>() == 208);
    #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    pub struct PlanesParams {
        pub source: Tensor,
        pub target: Tensor,
        pub planes: u64,
        pub channels: u64,
        pub area: u64,
        pub is_source_planar: u64,
    }
    const _: () = assert!(size_of::<PlanesParams>() == 144);
    #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    pub struct SumRowsParams {
        pub source: Tensor,
        pub target: Tensor,
        pub rows: u64,
        pub columns: u64,
        pub slab_rows: u64,
    }
    const _: () = assert!(size_of::<SumRowsParams>() == 136);
    #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    pub struct MagnitudeParams {
        pub source: Tensor,
        pub shape: [u64; 4],
        pub largest: u64,
    }
    const _: () = assert!(size_of::<MagnitudeParams>() == 96);
}

pub mod mask_bits {
    #[allow(unused_imports)]
    use super::*;
    pub const VECTOR_PIXELS: usize = 128;
    pub const BLOCK_PIXELS: usize = 8192;
    pub const EXTENT_BYTES: usize = 32;
    #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    pub struct Packed {
        pub bits: u64,
        pub extents: u64,
        pub count: u64,
        pub width: u64,
        pub vectors: u64,
    }
    const _: () = assert!(size_of::<Packed>() == 40);
    #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    pub struct PackParams {
        pub masks: Tensor,
        pub packed: Packed,
        pub parts: u64,
        pub parts_per_mask: u64,
        pub pixels: u64,
        pub is_dense: u64,
        pub any_of: u64,
        pub runs: [[u64; 2]; 2],
        pub must_be_whole: u64,
    }
    const _: () = assert!(size_of::<PackParams>() == 176);
    #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    pub struct BoxesParams {
        pub packed: Packed,
        pub boxes: Tensor,
        pub is_transposed: u64,
    }
    const _: () = assert!(size_of::<BoxesParams>() == 104);
    #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    pub struct Pairs {
        pub first: Packed,
        pub second: Packed,
        pub metric: u64,
        pub team: u64,
    }
    const _: () = assert!(size_of::<Pairs>() == 96);
    #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    pub struct MaskIouParams {
        pub pairs: Pairs,
        pub output: Tensor,
    }
    const _: () = assert!(size_of::<MaskIouParams>() == 152);
    #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    pub struct MaskNmsParams {
        pub pairs: Pairs,
        pub ranking: Ranked,
        pub idxs: Tensor,
        pub threshold: f64,
        pub words: u64,
        pub overlaps: u64,
        pub removed: u64,
        pub totals: u64,
        pub keep: u64,
    }
    const _: () = assert!(size_of::<MaskNmsParams>() == 216);
}

pub mod ms_deform_attn {
    #[allow(unused_imports)]
    use super::*;
    pub const MOST_LEVELS: usize = 16;
    pub const BLOCK_QUERIES: usize = 32;
    #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    pub struct Points {
        pub tensor: Tensor,
        pub level_stride: u64,
        pub y_stride: u64,
    }
    const _: () = assert!(size_of::<Points>() == 72);
    #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    pub struct AttentionParams {
        pub value: Tensor,
        pub result: Tensor,
        pub locations: Points,
        pub weights: Points,
        pub grad_locations: Points,
        pub grad_weights: Points,
        pub pixels: u64,
        pub heads: u64,
        pub channels: u64,
        pub queries: u64,
        pub points: u64,
        pub level_count: u64,
        pub points_are_flat: u64,
        pub level_points: [u64; MOST_LEVELS],
        pub device_shapes: Tensor,
        pub shapes: [[u64; 2]; MOST_LEVELS],
        pub sums: Sums,
    }
    const _: () = assert!(size_of::<AttentionParams>() == 952);
}

pub mod multiclass_nms {
    #[allow(unused_imports)]
    use super::*;
    pub const KEPT_BYTES: usize = 48;
    #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    pub struct MulticlassParams {
        pub boxes: Tensor,
        pub indices: Tensor,
        pub labels: Tensor,
        pub counts: Tensor,
        pub candidates: Candidates,
        pub blocks_per_image: u64,
        pub class_agnostic: u64,
        pub format: u64,
        pub max_output: u64,
        pub room: u64,
        pub criterion: Criterion,
        pub kept: u64,
    }
    const _: () = assert!(size_of::<MulticlassParams>() == 432);
}

pub mod nms {
    #[allow(unused_imports)]
    use super::*;
    pub const CHUNK: usize = 4096;
    pub const WORD: usize = 64;
    pub const FLOAT_BOX_BYTES: usize = 16;
    pub const DOUBLE_BOX_BYTES: usize = 32;
    pub const SKETCHED_BOX_BYTES: usize = 80;
    pub const RESOLVERS: usize = 1024;
    #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    pub struct NmsParams {
        pub boxes: Tensor,
        pub idxs: Tensor,
        pub ranking: Ranked,
        pub count: u64,
        pub max_output: u64,
        pub criterion: Criterion,
        pub is_greedy: u64,
        pub ranked: u64,
        pub labels: u64,
        pub first: u64,
        pub shares: u64,
        pub overlaps: u64,
        pub removed: u64,
        pub dropped: u64,
        pub totals: u64,
        pub keep: u64,
    }
    const _: () = assert!(size_of::<NmsParams>() == 256);
}

pub mod paste_masks {
    #[allow(unused_imports)]
    use super::*;
    pub const TILE_COLUMNS: usize = 64;
    pub const TILE_ROWS: usize = 32;
    #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    pub struct PasteParams {
        pub masks: Tensor,
        pub boxes: Tensor,
        pub clip: Tensor,
        pub output: Tensor,
        pub cells: [u64; 2],
        pub pixels: [u64; 2],
        pub has_border: u64,
        pub is_cleared: u64,
        pub blocks_per_mask: u64,
        pub threshold: f64,
    }
    const _: () = assert!(size_of::<PasteParams>() == 288);
}

pub mod ranking {
    #[allow(unused_imports)]
    use super::*;
    pub const RUN: usize = 2048;
    #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    pub struct RankParams {
        pub scores: Tensor,
        pub count: u64,
        pub threshold: f64,
        pub keys: u64,
        pub other_keys: u64,
        pub order: u64,
        pub other_order: u64,
        pub run: u64,
    }
    const _: () = assert!(size_of::<RankParams>() == 112);
}

pub mod roi_align_rotated {
    #[allow(unused_imports)]
    use super::*;
    pub const BATCH_BINS: usize = 64;
}

pub mod roi_backward {
    #[allow(unused_imports)]
    use super::*;
    pub const TILE: usize = 16;
    pub const PATCH_BINS: usize = 16;
    pub const BLOCK_CHANNELS: usize = 32;
    pub const SORTING_WARPS: usize = 32;
    pub const WINDOW_BYTES: usize = 24;
    pub const GEOMETRY_BYTES: usize = 168;
    #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    pub struct GatherParams {
        pub pooling: RoiParams,
        pub records: u64,
        pub patches: [u64; 2],
        pub windows: u64,
        pub geometry: u64,
        pub order: u64,
        pub bounds: u64,
        pub needs_double: u64,
        pub cursors: u64,
    }
    const _: () = assert!(size_of::<GatherParams>() == 1880);
}

pub mod roi_scatter {
    #[allow(unused_imports)]
    use super::*;
    pub const POOL_THREADS: usize = 256;
    pub const SENSITIVE_THREADS: usize = 128;
}
