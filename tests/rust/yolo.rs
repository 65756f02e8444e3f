use boxwood::{BoxFormat, Result, View, YoloLayout, YoloOptions, YoloTask, f16, yolo_detections, yolo_frames};

use crate::views::blamed;

/// Four anchors, two classes and one mask coefficient. The first three anchors see the same object.
const HEAD: [[f32; 4]; 7] = [
    [50.0, 51.0, 52.0, 200.0],
    [50.0, 50.0, 50.0, 100.0],
    [20.0, 20.0, 20.0, 40.0],
    [20.0, 20.0, 20.0, 60.0],
    [0.75, 0.875, 0.125, 0.25],
    [0.125, 0.375, 0.5, 0.25],
    [3.0, -1.0, 2.0, 9.0],
];

fn head() -> Result<View<'static>> {
    View::new(HEAD.as_flattened(), &[7, 4])
}

#[test]
fn each_option_chooses_its_anchors_and_labels() -> Result<()> {
    let usual = YoloOptions::default().class_count(2);
    for (options, expected) in [
        (usual, &[(1, 0), (2, 1)][..]),
        (usual.iou_threshold(0.95), &[(1, 0), (0, 0), (2, 1)]),
        (usual.score_threshold(0.2), &[(1, 0), (2, 1), (3, 0)]),
        (usual.score_threshold(0.2).best_class(false), &[(1, 0), (2, 1), (3, 0), (3, 1)]),
        (usual.class_agnostic(true), &[(1, 0)]),
        (usual.max_output(1), &[(1, 0)]),
        (usual.max_output(usize::MAX), &[(1, 0), (2, 1)]),
        (usual.class_count(1), &[(1, 0)]),
        (YoloOptions::default(), &[(3, 2), (0, 2), (1, 0)]),
    ] {
        let found: Vec<_> = yolo_detections(head()?, &options)?.iter().map(|it| (it.index, it.label)).collect();
        assert_eq!(found, expected, "{options:?}");
    }
    Ok(())
}

#[test]
fn every_format_gives_corners() -> Result<()> {
    let usual = YoloOptions::default().class_count(2);
    for (options, corners) in [
        (usual, [41.0, 40.0, 61.0, 60.0]),
        (usual.format(BoxFormat::Xywh), [51.0, 50.0, 71.0, 70.0]),
        (usual.format(BoxFormat::Xyxy), [51.0, 50.0, 20.0, 20.0]),
    ] {
        let best = yolo_detections(head()?, &options)?[0];
        assert_eq!((best.corners, best.score), (corners, 0.875));
    }
    Ok(())
}

#[test]
fn a_batch_of_halves_with_its_anchors_first_gives_the_same() -> Result<()> {
    let options = YoloOptions::default().class_count(2);
    let one: Vec<_> = (0..28).map(|at| f16::from_f32(HEAD[at % 7][at / 7])).collect();
    let batch = [&one[..], &[f16::ZERO; 28], &one].concat();
    let mut expected = yolo_detections(head()?, &options)?.repeat(2);
    expected[2..].iter_mut().for_each(|object| object.image = 2);
    assert_eq!(yolo_detections(View::new(&batch, &[3, 4, 7])?.transpose(1, 2)?, &options)?, expected);
    Ok(())
}

#[test]
fn a_head_may_be_empty_but_not_misshapen() -> Result<()> {
    let (head, options) = (head()?, YoloOptions::default());
    for empty in [head.slice_axis(1, ..0)?, head.insert_axis(0)?.slice_axis(0, ..0)?] {
        assert_eq!(yolo_detections(empty, &options)?, []);
    }
    for bad in [head.slice_axis(0, ..3)?, head.index_axis(1, 0)?, head.insert_axis(0)?.insert_axis(0)?] {
        assert_eq!(blamed(yolo_detections(bad, &options)), "head");
    }
    for count in [0, 4, usize::MAX] {
        assert_eq!(blamed(yolo_detections(head, &options.class_count(count))), "class_count");
    }
    assert_eq!(blamed(yolo_detections(head, &options.iou_threshold(f64::NAN))), "iou_threshold");
    Ok(())
}

#[test]
fn a_segmenter_has_no_key_points() -> Result<()> {
    let outputs = [head()?.insert_axis(0)?, View::new(&[1.0f32; 16], &[1, 1, 4, 4])?];
    let segment = |options| yolo_frames(&outputs, [256, 256], &[[256, 256]], YoloTask::Segment, &options);
    let options = YoloOptions::default().layout(YoloLayout::V8);
    assert!(segment(options).is_ok());
    for shape in [[17, 3], [1, 1], [0, 0]] {
        assert_eq!(blamed(segment(options.keypoint_shape(shape))), "keypoint_shape");
    }
    Ok(())
}

#[test]
fn bad_frame_sizes_are_named() -> Result<()> {
    let (outputs, options) = ([head()?.insert_axis(0)?], YoloOptions::default().layout(YoloLayout::V8));
    for sizes in [&[[0, 9]][..], &[[9, 9]; 2], &[]] {
        assert_eq!(blamed(yolo_frames(&outputs, [256, 256], sizes, YoloTask::Detect, &options)), "frame_sizes");
    }
    Ok(())
}
