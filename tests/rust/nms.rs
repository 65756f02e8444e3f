use boxwood::{NmsOptions, View, batched_nms, nms};
use proptest::prelude::*;

use crate::views::blamed;

fn naive(boxes: &[[f32; 4]], scores: &[f32], labels: &[i32], threshold: f64) -> Vec<usize> {
    let area = |b: [f32; 4]| (b[2] - b[0]) * (b[3] - b[1]);
    let iou = |a: [f32; 4], b: [f32; 4]| {
        let shared = (a[2].min(b[2]) - a[0].max(b[0])).max(0.0) * (a[3].min(b[3]) - a[1].max(b[1])).max(0.0);
        f64::from(shared / (area(a) + area(b) - shared))
    };
    let mut order: Vec<usize> = (0..boxes.len()).collect();
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    let mut keep: Vec<usize> = Vec::new();
    for next in order {
        if !keep.iter().any(|&kept| labels[kept] == labels[next] && iou(boxes[kept], boxes[next]) > threshold) {
            keep.push(next);
        }
    }
    keep
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: proptest::test_runner::RngSeed::Fixed(0), ..Default::default() })]

    #[test]
    fn matches_the_naive_algorithm(
        seed: u64,
        count in 0..2500usize,
        threshold in prop::sample::select(vec![0.0, 1e-9, 0.1, 0.25, 0.3, 0.5, 0.7, 0.95]),
        scale in prop::sample::select(vec![1.0f32, 1e-21, 1e-15, 1e16]),
        octaves in 1..10u32,
        classes in 1..4i32,
        max_output in 0..3000usize,
    ) {
        let mut rng = fastrand::Rng::with_seed(seed);
        // Whole coordinates make IoUs that are exactly at the threshold common.
        let boxes: Vec<[f32; 4]> = (0..count).map(|_| {
            let [x, y] = [0; 2].map(|_| rng.i32(-60..60) + if rng.u8(..50) == 0 { 1_000_000 } else { 0 });
            let [width, height] = [0; 2].map(|_| { let most = 2 << rng.u32(..=octaves); rng.i32(0..most) });
            [x, y, x + width, y + height].map(|corner| corner as f32 * scale)
        }).collect();
        let scores: Vec<f32> = (0..count).map(|_| rng.i32(-500..500) as f32).collect();
        let labels: Vec<i32> = (0..count).map(|_| rng.i32(..).rem_euclid(classes) * 1_000_000).collect();
        let mut expected = naive(&boxes, &scores, &labels, threshold);
        expected.truncate(max_output);

        let (boxes, scores) = (View::new(boxes.as_flattened(), &[count, 4])?, View::new(&scores, &[count])?);
        let options = NmsOptions::new(threshold).max_output(max_output);
        prop_assert_eq!(&batched_nms(boxes, scores, View::new(&labels, &[count])?, &options)?, &expected);
        if classes == 1 {
            prop_assert_eq!(nms(boxes, scores, &options)?, expected);
        }
    }
}

#[test]
fn a_score_equal_to_the_threshold_as_written_is_dropped() {
    let boxes = View::new(&[0, 0, 1, 1, 5, 5, 6, 6], &[2, 4]).unwrap();
    let options = NmsOptions::new(0.5).score_threshold(0.3);
    assert_eq!(nms(boxes, View::new(&[0.3f32, 0.3f32.next_up()], &[2]).unwrap(), &options), Ok(vec![1]));
}

#[test]
fn bad_input_names_the_argument() {
    let data = [0.5f32; 8];
    let view = |shape: &[usize]| View::new(&data[..shape.iter().product()], shape).unwrap();
    let options = NmsOptions::new(0.5);
    assert_eq!(blamed(nms(view(&[4, 2]), view(&[4]), &options)), "boxes");
    assert_eq!(blamed(nms(view(&[2, 4]), view(&[3]), &options)), "scores");
    assert_eq!(blamed(nms(view(&[2, 4]), view(&[2]), &NmsOptions::new(f64::NAN))), "iou_threshold");
    assert_eq!(blamed(batched_nms(view(&[2, 4]), view(&[2]), view(&[2]), &options)), "idxs");
}
