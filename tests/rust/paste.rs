//! The outputs of `paste_masks` that only Rust callers can give it.

use boxwood::*;

const SHAPE: [usize; 3] = [2, 20, 300];
const LEN: usize = 2 * 20 * 300;

fn paste(options: PasteMasksOptions, output: Result<ViewMut>) -> Result<()> {
    let masks: Vec<_> = (0..40).map(|cell| (cell as f32).sin()).collect();
    let boxes = [3.5f32, 2.0, 290.0, 15.0, -4.0, 9.0, 40.0, 30.0];
    paste_masks(View::new(&masks, &[2, 4, 5])?, View::new(&boxes, &[2, 4])?, None, &options, output?)
}

fn assert_any_strides<T: Element + PartialEq + std::fmt::Debug>(options: PasteMasksOptions, old: T) {
    let mut expected = vec![old; LEN];
    paste(options, ViewMut::new(&mut expected, &SHAPE)).unwrap();
    assert!(!expected.contains(&old));
    for strides in [[1, 600, 2], [6000, 1, 20], [7000, 310, 1]] {
        let mut output = vec![old; 2 * LEN + 2000];
        paste(options, ViewMut::with_strides(&mut output, &SHAPE, &strides)).unwrap();
        let at = |nth: usize| nth / 6000 * strides[0] + nth / 300 % 20 * strides[1] + nth % 300 * strides[2];
        assert!((0..LEN).all(|nth| output[at(nth)] == expected[nth]), "{strides:?}");
        assert_eq!(output.iter().filter(|&&pixel| pixel != old).count(), LEN);
    }
}

#[test]
fn an_output_of_any_strides_is_written_whole() {
    assert_any_strides(PasteMasksOptions::default(), 9.0f32);
    assert_any_strides(PasteMasksOptions::default(), f16::MAX);
    assert_any_strides(PasteMasksOptions::default().threshold(0.1), 9u8);
    assert_any_strides(PasteMasksOptions::default().threshold(-0.1), 9u8);
}

#[test]
fn an_output_that_is_said_to_be_zeroed_is_written_only_near_the_boxes() {
    let (mut whole, mut partial) = (vec![9.0f32; LEN], vec![9.0f32; LEN]);
    paste(PasteMasksOptions::default(), ViewMut::new(&mut whole, &SHAPE)).unwrap();
    paste(PasteMasksOptions::default().output_is_zeroed(true), ViewMut::new(&mut partial, &SHAPE)).unwrap();
    assert_eq!(partial[LEN - 1], 9.0);
    assert!(whole.iter().zip(&partial).all(|(&whole, &partial)| whole == if partial == 9.0 { 0.0 } else { partial }));
}

#[test]
fn the_type_of_the_output_must_suit_the_threshold() {
    let options = PasteMasksOptions::default();
    for result in [
        paste(options, ViewMut::new(&mut vec![0u8; LEN], &SHAPE)),
        paste(options.threshold(0.5), ViewMut::new(&mut vec![0.0f32; LEN], &SHAPE)),
    ] {
        assert!(matches!(result, Err(Error::Input { argument: "output", .. })));
    }
}
