//! Random sizes, numbers and tensors.

use boxwood::{Result, View, ViewMut, bf16, f16};
use fastrand::Rng;

#[rustfmt::skip]
const EXTREMES: [f64; 22] = [
    f64::NAN, f64::INFINITY, 0.0, 0.5, 1.0, 5e-324, 1e-300, 1e-42, 1e-20, 1e-7, 65_504.0, 65_536.0, 16_777_217.0,
    2_147_483_647.0, 2_147_483_648.0, 4_294_967_296.0, 1e12, 9.3e18, 1.9e19, 3.4e38, 1e160, f64::MAX,
];
/// Fills outputs beforehand. No result is likely to have eight such bytes.
const POISON: u8 = 0xa5;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    F16,
    BF16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
}

macro_rules! with_type {
    ($kind:expr, $T:ident, $from:ident => $body:expr) => {
        with_type!(@arms $kind, $T, $from, $body, F16 f16 f16::from_f64, BF16 bf16 bf16::from_f64, F32 f32 |x: f64| x as f32,
            F64 f64 |x: f64| x, I32 i32 |x: f64| x as i32, I64 i64 |x: f64| x as i64, U8 u8 |x: f64| x as u8,
            I8 i8 |x: f64| x as i8, I16 i16 |x: f64| x as i16, U16 u16 |x: f64| x as u16, U32 u32 |x: f64| x as u32,
            U64 u64 |x: f64| x as u64)
    };
    (@arms $kind:expr, $T:ident, $from:ident, $body:expr, $($variant:ident $type:ident $convert:expr),*) => {
        match $kind {$(
            Kind::$variant => {
                type $T = $type;
                let $from = $convert;
                $body
            }
        )*}
    };
}

pub struct Tensor {
    kind: Kind,
    shape: Vec<usize>,
    strides: Vec<usize>,
    /// No longer than the tensor needs, so that valgrind sees a stray access.
    words: Box<[u64]>,
    /// What is read in place of bytes, if the tensor is of `bool`s.
    flags: Option<Box<[bool]>>,
}

impl Tensor {
    pub fn view(&self) -> Result<View<'_>> {
        if let Some(flags) = &self.flags {
            return View::with_strides(flags, &self.shape, &self.strides);
        }
        with_type!(self.kind, T, _from => View::with_strides::<T>(bytemuck::cast_slice(&self.words), &self.shape, &self.strides))
    }

    pub fn target(&mut self) -> Result<ViewMut<'_>> {
        with_type!(self.kind, T, _from => {
            ViewMut::with_strides::<T>(bytemuck::cast_slice_mut(&mut self.words), &self.shape, &self.strides)
        })
    }

    /// Where each element lies, in row-major order.
    fn offsets(&self) -> Vec<usize> {
        self.shape.iter().zip(&self.strides).fold(vec![0], |offsets, (&size, &stride)| {
            offsets.iter().flat_map(|offset| (0..size).map(move |at| offset + at * stride)).collect()
        })
    }

    /// Zeroes the elements, and leaves the gaps poisoned.
    pub fn clear(&mut self) {
        let (size, offsets) = (self.element_size(), self.offsets());
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut self.words);
        offsets.into_iter().for_each(|offset| bytes[offset * size..][..size].fill(0));
    }

    fn element_size(&self) -> usize {
        with_type!(self.kind, T, _from => size_of::<T>())
    }

    /// The gaps must never be written, and the elements as `is_written` says.
    pub fn assert_written(&self, is_written: bool) {
        let bytes: &[u8] = bytemuck::cast_slice(&self.words);
        let mut is_poison: Vec<_> =
            bytes.chunks(self.element_size()).map(|bytes| bytes.iter().all(|&byte| byte == POISON)).collect();
        for offset in self.offsets().into_iter().filter(|_| is_written) {
            assert!(!is_poison[offset] || self.element_size() < 8, "element {offset} was not written");
            is_poison[offset] = true;
        }
        assert!(is_poison.iter().all(|&is_poison| is_poison), "a gap, or the output of a refused call, was written");
    }
}

pub struct Draw {
    pub rng: Rng,
    /// The share of numbers in tensors that are extreme.
    wildness: f64,
    /// The share of shapes, dtypes and settings that are likely to be refused.
    carelessness: f64,
}

impl Draw {
    pub fn new(seed: u64) -> Self {
        let mut draw = Self { rng: Rng::with_seed(seed), wildness: 0.0, carelessness: 0.0 };
        (draw.wildness, draw.carelessness) = (draw.one_of([0.0, 0.01, 0.2, 1.0]), draw.one_of([0.0, 0.0, 0.05, 0.2]));
        draw
    }

    pub fn one_of<T, const N: usize>(&mut self, options: [T; N]) -> T {
        self.rng.choice(options).expect("there are options")
    }

    /// Whether to call the form of an operator that allocates its result.
    pub fn is_owned(&mut self) -> bool {
        self.rng.u8(..4) == 0
    }

    pub fn may_spoil(&self) -> bool {
        self.carelessness > 0.0
    }

    fn is_careless(&mut self) -> bool {
        self.rng.f64() < self.carelessness
    }

    /// Mostly small, and now and then zero.
    pub fn size(&mut self, most: usize) -> usize {
        if self.rng.u8(..40) == 0 { 0 } else { (most as f64 + 1.0).powf(self.rng.f64()) as usize }
    }

    pub fn count(&mut self, usual: std::ops::Range<usize>) -> usize {
        match self.is_careless() {
            true => self.one_of([0, 255, 65_536, (1 << 31) - 1, 1 << 31, 1 << 32, 1 << 62, usize::MAX]),
            false => self.rng.usize(usual),
        }
    }

    fn extreme(&mut self) -> f64 {
        self.one_of(EXTREMES) * self.one_of([1.0, 1.0, -1.0])
    }

    pub fn setting(&mut self) -> f64 {
        if self.rng.u8(..5) == 0 { self.extreme() } else { self.rng.f64() }
    }

    pub fn float(&mut self) -> Kind {
        match self.is_careless() {
            true => self.number(),
            false => self.one_of([Kind::F16, Kind::BF16, Kind::F32, Kind::F32, Kind::F32, Kind::F64, Kind::F64]),
        }
    }

    pub fn number(&mut self) -> Kind {
        use Kind::*;
        if self.rng.u8(..5) == 0 {
            self.one_of([I8, I16, I32, I32, I64, I64, U8, U8, U16, U32, U64])
        } else {
            self.float()
        }
    }

    /// Poisoned, with its axes in any order and maybe with gaps. The shape is sometimes not the one asked for.
    pub fn output(&mut self, kind: Kind, shape: &[usize]) -> Tensor {
        let mut shape = shape.to_vec();
        if self.is_careless() {
            let axis = self.rng.usize(..shape.len());
            match self.rng.u8(..4) {
                0 => drop(shape.remove(axis)),
                1 => shape.insert(axis, 1),
                2 => shape[axis] = 0,
                _ => shape[axis] += 1,
            }
        }
        let mut order: Vec<_> = (0..shape.len()).rev().collect();
        match self.rng.u8(..4) {
            0 => self.rng.shuffle(&mut order),
            1 if shape.len() == 4 => order = vec![1, 3, 2, 0],
            _ => {}
        }
        let (mut strides, mut step, has_gaps) = (vec![0; shape.len()], 1, self.rng.u8(..4) == 0);
        for axis in order {
            step += usize::from(has_gaps && self.rng.bool());
            strides[axis] = if shape[axis] == 1 && has_gaps { usize::MAX } else { step };
            step *= shape[axis].max(1);
        }
        let mut tensor = Tensor { kind, shape, strides, words: Box::default(), flags: None };
        tensor.words = vec![u64::from_ne_bytes([POISON; 8]); (step * tensor.element_size()).div_ceil(8)].into();
        tensor
    }

    /// `value` gives each element from its place in row-major order. An axis is sometimes broadcast.
    pub fn tensor(&mut self, kind: Kind, shape: &[usize], mut value: impl FnMut(&mut Self, usize) -> f64) -> Tensor {
        let mut tensor = self.output(kind, shape);
        for (nth, offset) in tensor.offsets().into_iter().enumerate() {
            let value = value(self, nth);
            with_type!(kind, T, from => bytemuck::cast_slice_mut::<_, T>(&mut tensor.words)[offset] = from(value));
        }
        if kind == Kind::U8 && self.rng.u8(..5) == 0 {
            tensor.flags = Some(bytemuck::cast_slice::<_, u8>(&tensor.words).iter().map(|&byte| byte != 0).collect());
        }
        if self.rng.u8(..12) == 0 && !tensor.shape.is_empty() {
            tensor.strides[self.rng.usize(..tensor.shape.len())] = 0;
        }
        tensor
    }

    /// Up to `reach`, a little below zero at times, often whole, and as often extreme as this draw has it.
    pub fn value(&mut self, reach: f64) -> f64 {
        let plain = reach * (1.2 * self.rng.f64() - 0.1);
        if self.rng.f64() < self.wildness { self.extreme() } else { self.one_of([plain, plain, plain.round()]) }
    }

    pub fn floats(&mut self, shape: &[usize], reach: f64) -> Tensor {
        let kind = self.float();
        self.tensor(kind, shape, |draw, _| draw.value(reach))
    }

    pub fn float_output(&mut self, shape: &[usize]) -> Tensor {
        let kind = self.float();
        self.output(kind, shape)
    }

    /// The last axis is 4 for corners, or 5 for a rotated box. With `images`, an image index comes before those.
    pub fn boxes(&mut self, shape: &[usize], reach: f64, images: Option<usize>) -> Tensor {
        let (kind, first, columns) = (self.number(), usize::from(images.is_some()), shape[shape.len() - 1]);
        let (side, mut row) = (reach * self.one_of([0.02, 0.2, 1.0]), [0.0; 5]);
        let is_index_careless = self.is_careless();
        self.tensor(kind, shape, |draw, nth| {
            let Some(column) = (nth % columns).checked_sub(first) else {
                return if is_index_careless {
                    draw.value(2.0)
                } else {
                    draw.rng.usize(..images.unwrap_or(1).max(1)) as f64
                };
            };
            // A number that is kept from the row before makes edges coincide.
            if draw.rng.u8(..8) > 0 {
                row[column] = match column {
                    0 | 1 => draw.value(reach),
                    2 | 3 if columns - first == 4 => row[column - 2] + draw.value(side),
                    2 | 3 => draw.value(side),
                    _ => 90.0 * draw.value(4.0),
                };
            }
            row[column]
        })
    }
}
