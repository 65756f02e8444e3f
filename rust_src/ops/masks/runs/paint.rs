//! From runs to dense images, which are written row by row although the runs go down the columns.
//!
//! Each end of a run flips one bit of an image of the mask's bounds. A row is then the one above, with its flips.

use std::ops::Range;

use super::{Mask, RleMasks};
use crate::cpu::copy::copy;
use crate::cpu::simd::dispatch;
use crate::device::expect_cpu;
use crate::dtype::DType;
use crate::memory::Scratch;
use crate::ops::masks::bands::{as_slice, for_each_band};
use crate::ops::masks::bits::unpack;
use crate::ops::masks::regions::for_each_piece;
use crate::{Error, Result, Tensor, View, ViewMut};

const WORD: usize = 64;
/// Blending is in fixed point, with so many bits after it.
const FRACTION: u32 = 20;

impl RleMasks {
    /// `[N, H, W]`, with 1 inside each mask and 0 elsewhere.
    pub fn to_dense(&self) -> Result<Tensor<u8>> {
        Tensor::written_by(&[self.len(), self.size[0], self.size[1]], |zeros| self.write_dense(zeros))
    }

    /// `output` is `[N, H, W]` bytes, which are all 0.
    pub(crate) fn write_dense(&self, output: ViewMut) -> Result<()> {
        let width = self.size[1];
        for_each_band(
            output,
            false,
            self.cycles(10),
            || Ok(()),
            |(), nth, rows, band| {
                let packed = Packed::of(&self.masks[nth], self.height(), rows.clone())?;
                as_slice(band, |pixels: &mut [u8]| {
                    dispatch!(simd => for (row, left, word) in packed.words() {
                        unpack(simd, word, &mut pixels[(row - rows.start) * width..][left..width]);
                    });
                    Ok(())
                })
            },
        )
    }

    /// A copy of an `[H, W, 3]` image of bytes, with each mask blended over it in order.
    ///
    /// There is one of `colors` for each mask, or one for all. `alpha`, from 0 to 1, is its share of a pixel.
    pub fn draw(&self, image: View, colors: &[[u8; 3]], alpha: f64) -> Result<Tensor<u8>> {
        self.check_drawing(image, colors, alpha)?;
        Tensor::written_by(image.shape(), |output| self.write_drawing(image, colors, alpha, output))
    }

    pub(crate) fn check_drawing(&self, image: View, colors: &[[u8; 3]], alpha: f64) -> Result<()> {
        let [height, width, _] = image.layout().dims("image", "[H, W, 3]")?;
        let [height, width] = if self.is_empty() { [height, width] } else { self.size };
        image.layout().expect_shape("image", &[height, width, 3])?;
        expect_cpu("image", image.gpu(), "like the runs")?;
        image.layout().expect_dtype("image", DType::U8)?;
        if colors.len() != 1 && colors.len() != self.len() {
            return Err(Error::input(
                "colors",
                format!("one, or one for each of the {} masks", self.len()),
                colors.len(),
            ));
        }
        if (0.0..=1.0).contains(&alpha) { Ok(()) } else { Err(Error::input("alpha", "a number from 0 to 1", alpha)) }
    }

    /// For a call that has passed [`Self::check_drawing`]. `output` is like `image`.
    pub(crate) fn write_drawing(&self, image: View, colors: &[[u8; 3]], alpha: f64, output: ViewMut) -> Result<()> {
        let share = (alpha * f64::from(1u32 << FRACTION)).round() as u32;
        self.paint_over(image, output, |rows, pixels, pitch| {
            for (mask, color) in self.masks.iter().zip(colors.iter().cycle()) {
                let added: [u32; 3 * WORD] =
                    std::array::from_fn(|nth| u32::from(color[nth % 3]) * share + (1 << (FRACTION - 1)));
                Packed::of(mask, self.height(), rows.clone())?.for_each_stretch(
                    rows.start,
                    pitch,
                    #[inline(always)]
                    |bytes| {
                        for (byte, added) in pixels[bytes].iter_mut().zip(&added) {
                            *byte = ((u32::from(*byte) * ((1 << FRACTION) - share) + added) >> FRACTION) as u8;
                        }
                    },
                );
            }
            Ok(())
        })
    }

    /// Like [`Self::write_drawing`], by a rule in which the order does not matter: each mask dims the image by `alpha`,
    /// and then each channel gains that share of the brightest colour over it. The result is rounded down.
    #[cfg(feature = "python")]
    pub(crate) fn write_overlay(&self, image: View, colors: &[[u8; 3]], alpha: f64, output: ViewMut) -> Result<()> {
        let alpha = alpha as f32;
        self.paint_over(image, output, |rows, pixels, pitch| {
            let (mut lost, mut brightest) = (Scratch::zeroed(&[pixels.len()])?, Scratch::zeroed(&[pixels.len()])?);
            let (lost, brightest): (&mut [f32], &mut [u8]) = (&mut lost, &mut brightest);
            for (mask, color) in self.masks.iter().zip(colors.iter().cycle()) {
                let color: [u8; 3 * WORD] = std::array::from_fn(|nth| color[nth % 3]);
                Packed::of(mask, self.height(), rows.clone())?.for_each_stretch(
                    rows.start,
                    pitch,
                    #[inline(always)]
                    |bytes| {
                        lost[bytes.clone()].iter_mut().for_each(|lost| *lost += alpha * (1.0 - *lost));
                        brightest[bytes].iter_mut().zip(&color).for_each(|(most, own)| *most = (*most).max(*own));
                    },
                );
            }
            dispatch!(_simd => for ((byte, lost), brightest) in pixels.iter_mut().zip(&*lost).zip(&*brightest) {
                let value = f32::from(*byte) * (1.0 - lost) + alpha * f32::from(*brightest);
                // Adding 2^23 leaves a whole number in the low bits, which unlike a cast is done in vectors.
                *byte = (value.floor() + 8_388_608.0).to_bits() as u8;
            });
            Ok(())
        })
    }

    /// Copies `image` to `output`. `paint` gets each band's rows, its bytes, and the number of those in one row.
    fn paint_over(
        &self,
        image: View,
        output: ViewMut,
        paint: impl Fn(Range<usize>, &mut [u8], usize) -> Result<()> + Sync,
    ) -> Result<()> {
        let (height, pitch) = (image.shape()[0], 3 * image.shape()[1]);
        let cycles = self.areas().fold(self.cycles(10), usize::saturating_add);
        let draw = |_: &mut (), _, rows: Range<usize>, band: ViewMut| {
            let (pixels, source) = (band.into_slice::<u8>().expect("it is dense"), image.narrow(0, rows.clone()));
            copy(source, ViewMut::new(pixels, source.shape())?);
            paint(rows, pixels, pitch)
        };
        as_slice(output, |pixels: &mut [u8]| {
            for_each_band(ViewMut::new(pixels, &[1, height, pitch])?, false, cycles, || Ok(()), draw)
        })
    }
}

/// The part of a mask's bounds that lies in some rows, as bits.
struct Packed {
    left: usize,
    rows: Range<usize>,
    /// The words of one row.
    pitch: usize,
    bits: Scratch<u64>,
}

impl Packed {
    fn of(mask: &Mask, height: u32, rows: Range<usize>) -> Result<Self> {
        let [left, top, right, bottom] = mask.bounds(height).0.map(|edge| edge as usize);
        let (rows, pitch) = (top.max(rows.start)..bottom.min(rows.end), (right - left).div_ceil(WORD));
        let mut bits = Scratch::<u64>::zeroed(&[rows.len() + 1, pitch])?;
        if !rows.is_empty() {
            for_each_piece(&mask.runs, height, |piece| {
                let column = piece.line as usize - left;
                for edge in [piece.start, piece.end] {
                    let row = (edge as usize).clamp(rows.start, rows.end) - rows.start;
                    bits[row * pitch + column / WORD] ^= 1 << (column % WORD);
                }
            });
            for row in 1..rows.len() {
                let (above, flips) = bits[(row - 1) * pitch..].split_at_mut(pitch);
                flips.iter_mut().zip(above).for_each(|(word, above)| *word ^= *above);
            }
        }
        Ok(Self { left, rows, pitch, bits })
    }

    /// Visits the mask's bytes, at most a word's at a time, in a band of an RGB image that starts at the row `top`.
    fn for_each_stretch(&self, top: usize, pitch: usize, mut visit: impl FnMut(Range<usize>)) {
        dispatch!(_simd => for (row, left, mut word) in self.words() {
            let first = (row - top) * pitch + 3 * left;
            while word != 0 {
                let start = word.trailing_zeros() as usize;
                let end = start + (word >> start).trailing_ones() as usize;
                visit(first + 3 * start..first + 3 * end);
                // Adding its lowest bit clears a run.
                word &= word.wrapping_add(1 << start);
            }
        });
    }

    /// The row, the first column and the bits of each word that has a pixel.
    #[inline(always)]
    fn words(&self) -> impl Iterator<Item = (usize, usize, u64)> {
        self.rows.clone().zip(self.bits.chunks(self.pitch.max(1))).flat_map(move |(row, words)| {
            let filled = words.iter().enumerate().filter(|(_, word)| **word != 0);
            filled.map(move |(nth, &word)| (row, self.left + nth * WORD, word))
        })
    }
}
