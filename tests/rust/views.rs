use boxwood::{Error, View, ViewMut};

pub fn blamed<T>(result: boxwood::Result<T>) -> &'static str {
    match result {
        Err(Error::Input { argument, .. }) => argument,
        _ => panic!("the call was not refused"),
    }
}

#[test]
fn a_view_cannot_reach_past_its_slice() {
    let data = [0.0f32; 6];
    assert_eq!(blamed(View::new(&data, &[7])), "data");
    assert_eq!(blamed(View::new(&data, &[5])), "data");
    assert_eq!(blamed(View::with_strides(&data, &[2, 3], &[4, 1])), "data");
    assert_eq!(blamed(View::with_strides(&data, &[2, 3], &[1])), "strides");
    assert_eq!(blamed(View::with_strides(&data, &[3, 3], &[usize::MAX / 2 + 1, 1])), "shape");
    assert_eq!(blamed(View::with_strides(&data, &[usize::MAX, 2], &[0, 0])), "shape");
    assert_eq!(blamed(View::new(&data[..1], &[1; 7])), "shape");
}

#[test]
fn only_a_read_only_view_may_overlap_itself() {
    let mut data = [0.0f32; 6];
    for strides in [[0, 1], [2, 1], [1, 1]] {
        assert_eq!(View::with_strides(&data, &[2, 3], &strides).unwrap().shape(), [2, 3]);
        assert_eq!(blamed(ViewMut::with_strides(&mut data, &[2, 3], &strides)), "strides");
    }
    assert!(ViewMut::with_strides(&mut data, &[2, 3], &[1, 2]).is_ok());
}

#[test]
fn a_part_that_a_view_lacks_is_blamed_on_its_argument() -> boxwood::Result<()> {
    let view = View::new(&[0.0f32; 6], &[2, 3])?;
    assert_eq!(blamed(view.slice_axis(2, ..)), "axis");
    assert_eq!(blamed(view.slice_axis(1, 4..)), "range");
    assert_eq!(blamed(view.slice_axis(1, ..=usize::MAX)), "range");
    assert_eq!(blamed(view.index_axis(0, 2)), "index");
    assert_eq!(blamed(view.index_axis(0, 1)?.index_axis(0, 2)?.index_axis(0, 0)), "axis");
    assert_eq!(blamed(view.insert_axis(3)), "axis");
    assert_eq!(blamed(View::new(&[0u8], &[1; 6])?.insert_axis(0)), "axis");
    assert_eq!(blamed(view.transpose(0, 2)), "second");
    for result in [view.permute_axes([0, 0]), view.permute_axes([1, 0, 2]), view.permute_axes([0; 70])] {
        assert_eq!(blamed(result), "order");
    }
    let error = view.slice_axis(1, 2..5).unwrap_err();
    assert_eq!(error.to_string(), "range: expected a part of 0..3, for axis 1 of shape [2, 3], got 2..5");

    let vast = View::with_strides(&[0.0f64], &[1, 1 << 62], &[0, 0])?;
    assert_eq!(vast.slice_axis(0, 1..)?.shape(), [0, 1 << 62]);
    Ok(())
}
