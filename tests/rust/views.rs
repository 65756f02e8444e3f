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
