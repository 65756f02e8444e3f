use boxwood::{
    CropBoxesOptions, Detections, MulticlassNmsOptions, NmsOptions, RoiAlignOptions, View, ViewMut, batched_nms,
    crop_boxes, multiclass_nms, roi_align,
};
use ndarray::{Array, Array1, Array2, Array4, ArrayD, ArrayView4, ArrayViewMut4, Axis, Slice, array, s};

use crate::views::blamed;

fn pool(map: ArrayView4<f32>, output: ArrayViewMut4<f32>) -> boxwood::Result<()> {
    let boxes = array![[0.0f32, 0.5, 1.0, 5.0, 4.5]];
    roi_align(map.try_into()?, boxes.view().try_into()?, &RoiAlignOptions::default(), output.try_into()?)
}

#[test]
fn permuted_and_sliced_arrays_are_read_and_written_in_place() -> boxwood::Result<()> {
    let whole =
        Array::from_shape_fn((1, 6, 7, 64), |(_, y, x, c)| (y * y + 3 * x * c) as f32).permuted_axes([0, 3, 1, 2]);
    for map in [whole.view(), whole.slice(s![.., ..32, 1.., ..])] {
        let channels = map.shape()[1];
        let (mut expected, mut spaced) =
            (Array4::zeros((1, channels, 2, 2)), Array4::from_elem((1, channels, 2, 4), -1.0));
        pool(map.as_standard_layout().view(), expected.view_mut())?;
        pool(map, spaced.slice_mut(s![.., .., .., ..;2]))?;
        // Layouts may take different routes, which round differently.
        assert!(spaced.slice(s![.., .., .., ..;2]).iter().zip(&expected).all(|(a, b)| (a - b).abs() <= 1e-6 * b));
        assert!(spaced.slice(s![.., .., .., 1..;2]).iter().all(|&gap| gap == -1.0));
    }
    Ok(())
}

#[test]
fn columns_of_one_table_are_boxes_scores_and_labels() -> boxwood::Result<()> {
    let head = array![[[0.0f32, 0.0, 9.0, 9.0, 0.6, 0.7], [1.0, 1.0, 9.0, 9.0, 0.9, 0.1]]];
    let (mut indices, mut labels, mut counts) =
        (Array2::<i64>::zeros((1, 3)), Array2::<i64>::zeros((1, 3)), Array1::<i64>::zeros(1));
    let output = Detections {
        indices: indices.view_mut().try_into()?,
        labels: labels.view_mut().try_into()?,
        counts: counts.view_mut().try_into()?,
    };
    let (boxes, scores) = (head.slice(s![.., .., ..4]), head.slice(s![.., .., 4..]));
    multiclass_nms(boxes.try_into()?, scores.try_into()?, &MulticlassNmsOptions::new(0.5), output)?;
    assert_eq!((indices, labels), (array![[1, 0, -1]], array![[0, 1, -1]]));

    let table = array![[0, 0, 9, 9, 6, u64::MAX], [1, 1, 9, 9, 9, u64::MAX - 1]];
    let (boxes, scores, labels) = (table.slice(s![.., ..4]), table.column(4), table.column(5));
    assert_eq!(batched_nms(boxes.try_into()?, scores.try_into()?, labels.try_into()?, &NmsOptions::new(0.5))?, [1, 0]);
    Ok(())
}

#[test]
fn part_of_a_frame_is_cropped_without_reading_its_gaps() -> boxwood::Result<()> {
    let frame = Array::from_shape_fn((40, 50, 4), |(y, x, c)| (y * 3 + x * c) as u8);
    let (part, options) = (frame.slice(s![2.., 3..45, ..3]), CropBoxesOptions::default().reverse_channels(true));
    for boxes in [array![[10.5f32, 12.0, 33.0, 30.0]], array![[20.0, 22.0, 18.0, 9.0, 35.0]]] {
        let options = options.clone().rotated(boxes.ncols() == 5);
        let [mut actual, mut expected] = [(); 2].map(|()| Array4::<f32>::zeros((1, 3, 9, 20)));
        for (image, output) in [(part.view(), &mut actual), (part.as_standard_layout().view(), &mut expected)] {
            crop_boxes(image.try_into()?, boxes.view().try_into()?, &options, output.view_mut().try_into()?)?;
        }
        assert!(actual.iter().zip(&expected).all(|(a, b)| *b > 0.0 && (a - b).abs() <= 1e-6 * b));
    }
    Ok(())
}

#[test]
fn masks_with_gaps_give_the_boxes_of_their_own_pixels() -> boxwood::Result<()> {
    fn check<T: boxwood::Readable + Copy>(outside: T, inside: T) -> boxwood::Result<()> {
        let is_inside = |y, x| x % 2 == 1 || (y, x) == (1, 140);
        let whole = Array::from_shape_fn((1, 3, 200), |(_, y, x)| if is_inside(y, x) { inside } else { outside });
        let mut boxes = Array2::<f32>::zeros((1, 4));
        boxwood::masks_to_boxes(whole.slice(s![.., .., ..;2]).try_into()?, boxes.view_mut().try_into()?)?;
        assert_eq!(boxes, array![[70.0, 1.0, 70.0, 1.0]]);
        Ok(())
    }
    check(false, true)?;
    check(0i16, i16::MIN)?;
    check(-0.0f32, f32::MAX)?;
    check(-0.0f64, 2.0)
}

#[test]
fn a_reversed_axis_is_refused() {
    assert_eq!(blamed(View::try_from(array![1.0f32, 2.0].slice(s![..;-1]))), "strides");
}

/// Copies a view of four axes, by pooling each pixel into a bin of its own.
fn copy(source: View, target: ViewMut) -> boxwood::Result<()> {
    let &[images, _, height, width] = source.shape() else { panic!("{source:?}") };
    let boxes: Vec<_> =
        (0..images as u32).flat_map(|image| [image, 0, 0, width as u32 - 1, height as u32 - 1]).collect();
    boxwood::roi_pool(source, View::new(&boxes, &[images, 5])?, &Default::default(), target, None)
}

#[test]
fn parts_of_views_are_those_of_ndarray() -> boxwood::Result<()> {
    let (rng, shape) = (&mut fastrand::Rng::with_seed(0), [3, 4, 5, 6]);
    let numbers = Array::from_iter((1..=360).map(|number| number as f32)).into_shape_with_order(shape).unwrap();
    for _ in 0..300 {
        let (mut written, mut expected) = (Array4::<f32>::zeros(shape), Array4::<f32>::zeros(shape));
        let (mut source, mut target) = (View::try_from(numbers.view())?, ViewMut::try_from(written.view_mut())?);
        let (mut their_source, mut their_target) = (numbers.view(), expected.view_mut());
        for _ in 0..4 {
            let (axis, other, mut order) = (rng.usize(..4), rng.usize(..4), [0, 1, 2, 3]);
            let start = rng.usize(..source.shape()[axis]);
            let (end, step) = (rng.usize(start..source.shape()[axis]) + 1, rng.u8(..4));
            rng.shuffle(&mut order);
            macro_rules! change {
                ($($ours:ident, $theirs:ident);*) => {$(
                    ($ours, $theirs) = match step {
                        0 => ($ours.slice_axis(axis, start..end)?, $theirs.slice_axis_move(Axis(axis), Slice::from(start..end))),
                        1 => (
                            $ours.index_axis(axis, start)?.insert_axis(other)?,
                            $theirs.index_axis_move(Axis(axis), start).insert_axis(Axis(other)),
                        ),
                        2 => ($ours.permute_axes(order)?, $theirs.permuted_axes(order)),
                        _ => {
                            $theirs.swap_axes(axis, other);
                            ($ours.transpose(axis, other)?, $theirs)
                        }
                    };
                )*};
            }
            change!(source, their_source; target, their_target);
        }
        let mut read = Array4::<f32>::zeros(their_source.dim());
        copy(source, read.view_mut().try_into()?)?;
        assert_eq!(read, their_source);
        copy(read.view().try_into()?, target)?;
        their_target.assign(&read);
        assert_eq!(written, expected);
    }
    Ok(())
}

#[test]
fn a_result_becomes_an_array_of_as_many_axes() -> boxwood::Result<()> {
    let boxes = || boxwood::owned::masks_to_boxes::<f32>(View::new(&[false, true, true, true], &[2, 1, 2])?);
    let expected = array![[1.0, 0.0, 1.0, 0.0], [0.0, 0.0, 1.0, 0.0]];
    assert_eq!(Array2::try_from(boxes()?)?, expected);
    assert_eq!(ArrayD::try_from(boxes()?)?, expected.into_dyn());
    assert_eq!(Array4::try_from(boxes()?).unwrap_err().to_string(), "tensor: expected 4 axes, got shape [2, 4]");
    Ok(())
}
