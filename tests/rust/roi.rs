use boxwood::{RoiAlignOptions, View, ViewMut, roi_align, roi_align_backward};
use proptest::prelude::*;

use crate::views::blamed;

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub fn noise(rng: &mut fastrand::Rng, shape: &[usize]) -> Vec<f64> {
    (0..shape.iter().product()).map(|_| rng.f64() - 0.5).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: proptest::test_runner::RngSeed::Fixed(0), ..Default::default() })]

    /// Bilinear sampling of a plane is exact, so each bin holds the plane's height at its centre.
    #[test]
    fn a_sloping_map_gives_the_bin_centres(seed: u64, channels in 1..70usize, count in 1..30usize, bins in [1..9usize, 1..9usize], ratio in 0..4u32) {
        let (height, width) = (23, 31);
        let mut rng = fastrand::Rng::with_seed(seed);
        let plane = |channel: usize, y: f64, x: f64| channel as f64 + 2.0 * y - 3.0 * x;
        let map: Vec<f64> = (0..channels * height * width)
            .map(|at| plane(at / (height * width), (at / width % height) as f64, (at % width) as f64))
            .collect();
        let boxes: Vec<[f64; 5]> = (0..count).map(|_| {
            let [x, y, w, h] = [0; 4].map(|_| 1.0 + 10.0 * rng.f64());
            [0.0, x, y, x + w, y + h]
        }).collect();
        let mut output = vec![f64::NAN; count * channels * bins[0] * bins[1]];
        roi_align(
            View::new(&map, &[1, channels, height, width])?,
            View::new(boxes.as_flattened(), &[count, 5])?,
            &RoiAlignOptions::default().sampling_ratio(ratio),
            ViewMut::new(&mut output, &[count, channels, bins[0], bins[1]])?,
        )?;
        for (at, value) in output.iter().enumerate() {
            let [_, x1, y1, x2, y2] = boxes[at / (channels * bins[0] * bins[1])];
            let y = y1 + (y2 - y1) * ((at / bins[1] % bins[0]) as f64 + 0.5) / bins[0] as f64;
            let x = x1 + (x2 - x1) * ((at % bins[1]) as f64 + 0.5) / bins[1] as f64;
            prop_assert!((value - plane(at / (bins[0] * bins[1]) % channels, y, x)).abs() < 1e-10);
        }
    }

    #[test]
    fn backward_is_the_transpose(seed: u64, map in [1..3usize, 1..70usize, 1..40usize, 1..40usize], count in 0..30usize, ratio in 0..3u32, aligned: bool) {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let pooled = [count, map[1], 3, 5];
        let (input, grad_output) = (noise(rng, &map), noise(rng, &pooled));
        let boxes: Vec<f64> = (0..5 * count).map(|at| if at % 5 == 0 { rng.usize(..map[0]) as f64 } else { 60.0 * rng.f64() - 10.0 }).collect();
        let (boxes, options) = (View::new(&boxes, &[count, 5])?, RoiAlignOptions::default().sampling_ratio(ratio).aligned(aligned));
        let (mut output, mut grad_input) = (vec![f64::NAN; grad_output.len()], vec![f64::NAN; input.len()]);
        roi_align(View::new(&input, &map)?, boxes, &options, ViewMut::new(&mut output, &pooled)?)?;
        roi_align_backward(View::new(&grad_output, &pooled)?, boxes, &options, ViewMut::new(&mut grad_input, &map)?)?;
        prop_assert!((dot(&output, &grad_output) - dot(&input, &grad_input)).abs() < 1e-10);
    }
}

#[test]
fn a_refused_call_leaves_the_output_alone() {
    let (map, mut output) = ([1.0f32; 4], [7.0f32; 2]);
    let boxes = [0.0f32, 0.0, 0.0, 1.0, 1.0, 1.0, 0.0, 0.0, 1.0, 1.0];
    let (map, boxes) = (View::new(&map, &[1, 1, 2, 2]).unwrap(), View::new(&boxes, &[2, 5]).unwrap());
    let options = RoiAlignOptions::default();
    assert_eq!(blamed(roi_align(map, boxes, &options, ViewMut::new(&mut output, &[2, 1, 1, 1]).unwrap())), "boxes");
    assert_eq!(blamed(roi_align(map, boxes, &options, ViewMut::new(&mut output, &[1, 2, 1, 1]).unwrap())), "output");
    assert_eq!(output, [7.0; 2]);
}
