//! Reads the settings of each `torch.ops.boxwood` operator, a tuple in the order of its schema, as the crate's options.

use crate::ops::masks::bits::{self, Inside};
use crate::ops::nms::Kind;
use crate::ops::overlap::{rotated, upright};
use crate::ops::roi::bins::Sampling;
use crate::{
    BoxIouOptions, BoxIouRotatedOptions, CropBoxesOptions, DeformConv2dOptions, Error, MaskIouOptions, MaskNmsOptions,
    MergeBoxesOptions, MsDeformAttnOptions, MultiScaleRoiAlignOptions, MulticlassNmsOptions, NmsOptions, OverlapMetric,
    PasteMasksOptions, PsRoiAlignOptions, Result, RoiAlignOptions, RoiAlignRotatedOptions, RoiPoolOptions,
    SoftNmsOptions,
};

/// `iou_threshold`, `score_threshold`, `max_output`, `metric` and `greedy`.
pub(crate) type Nms<Text> = (f64, Option<f64>, Option<i64>, Text, bool);

pub(crate) fn nms(kind: Kind, settings: Nms<impl AsRef<str>>) -> Result<NmsOptions> {
    let (iou_threshold, score_threshold, max_output, metric, greedy) = settings;
    let metric = OverlapMetric::parse_among(metric.as_ref(), kind.metrics())?;
    let max_output = max_output
        .map(|most| usize::try_from(most).map_err(|_| Error::input("max_output", "0 or more", most)))
        .transpose()?;
    Ok(NmsOptions { iou_threshold, score_threshold, max_output, metric, greedy })
}

pub(crate) fn multiclass_nms(
    (iou_threshold, score_threshold, class_agnostic, format, best_class): (
        f64,
        Option<f64>,
        bool,
        impl AsRef<str>,
        bool,
    ),
) -> Result<MulticlassNmsOptions> {
    let nms = NmsOptions { score_threshold, ..NmsOptions::new(iou_threshold) };
    Ok(MulticlassNmsOptions { nms, class_agnostic, format: format.as_ref().parse()?, best_class })
}

pub(crate) fn soft_nms(
    (iou_threshold, sigma, score_threshold, method): (f64, f64, f64, String),
) -> Result<SoftNmsOptions> {
    let options = match method.as_str() {
        "linear" => SoftNmsOptions::linear(iou_threshold),
        "gaussian" => SoftNmsOptions::gaussian(sigma),
        other => return Err(Error::input("method", r#""linear" or "gaussian""#, format!("{other:?}"))),
    };
    Ok(options.score_threshold(score_threshold))
}

pub(crate) fn merge_boxes<Text: AsRef<str>>(
    (iou_threshold, metric, method): (f64, Text, Text),
) -> Result<MergeBoxesOptions> {
    let metric = OverlapMetric::parse_among(metric.as_ref(), Kind::Upright.metrics())?;
    Ok(MergeBoxesOptions::new(iou_threshold).metric(metric).method(method.as_ref().parse()?))
}

pub(crate) fn box_iou((fmt, aligned, metric): (String, bool, String)) -> Result<BoxIouOptions> {
    let metric = OverlapMetric::parse_among(&metric, upright::METRICS)?;
    Ok(BoxIouOptions::default().format(fmt.parse()?).aligned(aligned).metric(metric))
}

pub(crate) fn box_iou_rotated((aligned, metric): (bool, String)) -> Result<BoxIouRotatedOptions> {
    let metric = OverlapMetric::parse_among(&metric, rotated::METRICS)?;
    Ok(BoxIouRotatedOptions::default().aligned(aligned).metric(metric))
}

/// From `threshold` and `strict`.
pub(crate) fn inside((threshold, strict): (Option<f64>, bool)) -> Inside {
    threshold.map_or(if strict { Inside::Whole } else { Inside::Nonzero }, Inside::Above)
}

pub(crate) fn mask_iou((metric, threshold, strict): (String, Option<f64>, bool)) -> Result<MaskIouOptions> {
    let metric = OverlapMetric::parse_among(&metric, bits::iou::METRICS)?;
    Ok(MaskIouOptions { metric, inside: inside((threshold, strict)) })
}

pub(crate) fn mask_nms(
    (iou_threshold, metric, threshold, strict): (f64, String, Option<f64>, bool),
) -> Result<MaskNmsOptions> {
    let metric = OverlapMetric::parse_among(&metric, bits::nms::METRICS)?;
    Ok(MaskNmsOptions { iou_threshold, metric, inside: inside((threshold, strict)) })
}

pub(crate) fn paste_masks((threshold, padding): (Option<f64>, String)) -> Result<PasteMasksOptions> {
    let options = PasteMasksOptions::default().padding(padding.parse()?);
    Ok(threshold.map_or(options, |threshold| options.threshold(threshold)))
}

/// Any ratio below 1 means "adaptive". The package's functions refuse a large one, but torchvision's do not, and these
/// operators also run in their place.
fn sampling(ratio: i64, aligned: bool) -> Sampling {
    Sampling { ratio: ratio.clamp(0, u32::MAX.into()) as u32, aligned, is_crop: false, takes_large_ratios: true }
}

pub(crate) fn roi_align((spatial_scale, ratio, aligned): (f64, i64, bool)) -> RoiAlignOptions {
    RoiAlignOptions { spatial_scale, sampling: sampling(ratio, aligned) }
}

pub(crate) fn ps_roi_align((scale, ratio): (f64, i64)) -> PsRoiAlignOptions {
    PsRoiAlignOptions(roi_align((scale, ratio, true)))
}

pub(crate) fn roi_align_rotated((scale, ratio): (f64, i64)) -> RoiAlignRotatedOptions {
    RoiAlignRotatedOptions(roi_align((scale, ratio, true)))
}

/// Also for `ps_roi_pool`.
pub(crate) fn roi_pool((scale,): (f64,)) -> RoiPoolOptions {
    RoiPoolOptions::default().spatial_scale(scale)
}

/// `spatial_scales`, `sampling_ratio`, `aligned`, `canonical_scale` and `canonical_level`.
pub(crate) type Pyramid = (Vec<f64>, i64, bool, f64, i64);

pub(crate) fn multi_scale_roi_align(
    (scales, sampling_ratio, aligned, scale, level): Pyramid,
) -> MultiScaleRoiAlignOptions {
    let level = level.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
    let mut options = MultiScaleRoiAlignOptions::new(&scales).canonical(scale, level);
    options.sampling = sampling(sampling_ratio, aligned);
    options
}

/// The operator's images have their channels last, and its boxes are rotated if they have five numbers.
pub(crate) fn crop_boxes((ratio, mean, std): (i64, &[f64], &[f64])) -> CropBoxesOptions {
    let mut options = CropBoxesOptions::default().normalize(mean, std).channels_first(false);
    (options.sampling, options.rotated) = (sampling(ratio, true), None);
    options
}

/// Stride, padding (top, bottom, left, right) and dilation.
pub(crate) type Convolution = ([i64; 2], [i64; 4], [i64; 2]);

pub(crate) fn deform_conv2d((stride, padding, dilation): Convolution) -> DeformConv2dOptions {
    // A negative number becomes one that is far too large, and is refused as such.
    let size = |value: i64| value as usize;
    DeformConv2dOptions::default()
        .stride(stride.map(size))
        .uneven_padding(padding.map(size))
        .dilation(dilation.map(size))
}

/// Only `points_per_level`.
pub(crate) type Attention = (Option<Vec<i64>>,);

pub(crate) fn ms_deform_attn((points_per_level,): Attention) -> Result<MsDeformAttnOptions> {
    let Some(counts) = points_per_level else { return Ok(MsDeformAttnOptions::default()) };
    let sizes: std::result::Result<Vec<_>, _> = counts.iter().map(|&count| usize::try_from(count)).collect();
    let sizes = sizes.map_err(|_| Error::input("points_per_level", "numbers of 0 or more", format!("{counts:?}")))?;
    Ok(MsDeformAttnOptions::default().points_per_level(&sizes))
}
