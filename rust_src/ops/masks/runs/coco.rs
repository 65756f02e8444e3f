//! COCO's two forms of a mask: the lengths of its runs, of background and of mask in turn, and a string of those.
//!
//! From the fourth on, the string has each length as its difference from the last of its kind. A number is in two's
//! complement, five bits to a character with the lowest first. A sixth bit says that more follow, and 48 is added.

use std::fmt::Display;
use std::sync::Arc;

use super::{Mask, RleMasks, expect_size};
use crate::cpu::executor;
use crate::memory::Scratch;
use crate::{Error, Result, memory};

const FIRST_CHARACTER: u8 = b'0';
const MORE: u8 = 0x20;
/// Enough for the difference of any two lengths.
const MOST_CHARACTERS: usize = 7;

/// The field `counts` of one of COCO's records.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum CocoCounts<'a> {
    /// The bytes of a string, as pycocotools writes it.
    Compressed(&'a [u8]),
    /// The lengths of the runs, of which the first is background.
    Lengths(&'a [u32]),
}

impl RleMasks {
    /// Reads the masks of an image of this height and width. An error names the first record that is wrong.
    ///
    /// ```
    /// use boxwood::{CocoCounts, RleMasks};
    ///
    /// let masks = RleMasks::from_coco([2, 3], &[CocoCounts::Compressed(b"141"), CocoCounts::Lengths(&[0, 6])])?;
    /// assert_eq!(masks.to_lengths()?, [vec![1, 4, 1], vec![0, 6]]);
    /// assert!(RleMasks::from_coco([2, 3], &[CocoCounts::Lengths(&[1, 4])]).is_err());
    /// # Ok::<(), boxwood::Error>(())
    /// ```
    pub fn from_coco(image_size: [usize; 2], records: &[CocoCounts]) -> Result<Self> {
        expect_size("image_size", image_size)?;
        let len = |record: &CocoCounts| match record {
            CocoCounts::Compressed(text) => text.len(),
            CocoCounts::Lengths(lengths) => lengths.len(),
        };
        let cycles = records.iter().fold(0, |sum: usize, record| sum.saturating_add(10 * len(record)));
        // Errors are kept apart, so that the first is reported whichever thread meets one.
        let masks = executor::map(records.len(), cycles, |nth| {
            let mut reader = Reader::new(nth, len(&records[nth]), (image_size[0] * image_size[1]) as u32)?;
            Ok(match records[nth] {
                CocoCounts::Compressed(text) => reader.read(text),
                CocoCounts::Lengths(lengths) => lengths.iter().try_for_each(|&length| reader.push(length.into())),
            }
            .and_then(|()| reader.finish()))
        })?;
        Ok(Self { size: image_size, masks: memory::try_collect(masks.into_iter())? })
    }

    /// The compressed `counts` of each mask. They are the strings that pycocotools writes.
    pub fn to_coco(&self) -> Result<Vec<String>> {
        self.map(20, |mask| compressed(&lengths(mask, self.pixels())?))
    }

    /// The uncompressed `counts` of each mask.
    pub fn to_lengths(&self) -> Result<Vec<Vec<u32>>> {
        self.map(4, |mask| lengths(mask, self.pixels()))
    }
}

fn lengths(mask: &Mask, pixels: u32) -> Result<Vec<u32>> {
    let edges = mask.runs.as_flattened();
    let mut lengths = memory::with_capacity(edges.len() + 1)?;
    lengths.push(edges.first().copied().unwrap_or(pixels));
    lengths.extend(edges.iter().zip(edges.iter().skip(1)).map(|(start, end)| end - start));
    lengths.extend(edges.last().map(|end| pixels - end).filter(|&rest| rest > 0));
    Ok(lengths)
}

fn compressed(lengths: &[u32]) -> Result<String> {
    let (mut text, mut len) = (Scratch::<u8>::new(&[lengths.len() + 1, MOST_CHARACTERS])?, 0);
    let mut write = |number: i64| {
        // All the characters at once, with no branch on how many they are. A spare bit holds the sign.
        let count = (69 - (number ^ number >> 63).leading_zeros()) as usize / 5;
        let bits = number as u64;
        let bits = bits & 0xF_FFFF | (bits & 0xFF_FFF0_0000) << 12;
        let bits = bits & 0x3FF_0000_03FF | (bits & 0xF_FC00_000F_FC00) << 6;
        let digits = bits & 0x001F_001F_001F_001F | (bits & 0x03E0_03E0_03E0_03E0) << 3;
        let more = u64::from_ne_bytes([MORE; 8]) & ((1 << (8 * (count - 1))) - 1);
        let characters = digits + more + u64::from_ne_bytes([FIRST_CHARACTER; 8]);
        text[len..len + 8].copy_from_slice(&characters.to_le_bytes());
        len += count;
    };
    lengths.iter().take(3).for_each(|&length| write(length.into()));
    for (&length, &last) in lengths.iter().skip(3).zip(&lengths[1..]) {
        write(i64::from(length) - i64::from(last));
    }
    Ok(String::from_utf8(memory::collect(text[..len].iter().copied())?).expect("the characters are ASCII"))
}

/// Checks the lengths of one record as they come.
struct Reader {
    record: usize,
    pixels: u32,
    /// Where each length so far ends.
    edges: Vec<u32>,
}

impl Reader {
    fn new(record: usize, most_lengths: usize, pixels: u32) -> Result<Self> {
        Ok(Self { record, pixels, edges: memory::with_capacity(most_lengths)? })
    }

    #[cold]
    fn refusal(&self, expected: impl Display, got: impl Display) -> Error {
        Error::input("records", expected, format!("{got} in record {}", self.record))
    }

    #[cold]
    fn wrong_sum(&self, got: impl Display) -> Error {
        self.refusal(format!("counts that add up to the {} pixels of the size", self.pixels), got)
    }

    fn sum(&self) -> u32 {
        self.edges.last().copied().unwrap_or(0)
    }

    #[inline]
    fn push(&mut self, length: i64) -> Result<()> {
        if length < 0 {
            return Err(self.refusal("counts of 0 or more", length));
        }
        let sum = i64::from(self.sum()) + length;
        if sum > self.pixels.into() {
            return Err(self.wrong_sum(format!("{sum} or more")));
        }
        self.edges.push(sum as u32);
        Ok(())
    }

    fn read(&mut self, text: &[u8]) -> Result<()> {
        const EXPECTED: &str = "one of COCO's strings of counts";
        let (mut number, mut shift, mut last) = (0i64, 0, [0; 2]);
        for (place, &character) in text.iter().enumerate() {
            let digit = character.wrapping_sub(FIRST_CHARACTER);
            if digit >= 2 * MORE {
                return Err(self.refusal(EXPECTED, format!("'{}' at position {place}", character.escape_ascii())));
            }
            if shift == 5 * MOST_CHARACTERS {
                return Err(self.refusal(EXPECTED, format!("a number that is too long at position {place}")));
            }
            number |= i64::from(digit % MORE) << shift;
            shift += 5;
            if digit < MORE {
                let signed = number << (64 - shift) >> (64 - shift);
                let length = signed + if self.edges.len() > 2 { last[0] } else { 0 };
                self.push(length)?;
                (number, shift, last) = (0, 0, [last[1], length]);
            }
        }
        if shift > 0 { Err(self.refusal(EXPECTED, "one that ends within a number")) } else { Ok(()) }
    }

    fn finish(self) -> Result<Arc<Mask>> {
        if self.sum() != self.pixels {
            return Err(self.wrong_sum(self.sum()));
        }
        Ok(Mask::joining(memory::collect(self.edges.as_chunks().0.iter().copied())?))
    }
}
