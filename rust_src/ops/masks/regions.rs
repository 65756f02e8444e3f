//! Masks as the places where they begin and end along a scan, line after line, and the connected regions of those.

use crate::{Result, memory};

/// The part of a run that lies within one line of the scan.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub line: u32,
    pub start: u32,
    pub end: u32,
}

/// Cuts runs, each a start and an end along lines of `len` pixels, at the ends of those lines.
#[inline(always)]
pub(super) fn for_each_piece(runs: &[[u32; 2]], len: u32, mut visit: impl FnMut(Piece)) {
    for &[first, last] in runs {
        let (mut line, mut start) = (first / len, first % len);
        let mut end = last - line * len;
        while end > len {
            visit(Piece { line, start, end: len });
            (line, start, end) = (line + 1, 0, end - len);
        }
        visit(Piece { line, start, end });
    }
}

/// At least the number of pieces.
pub(super) fn most_pieces(runs: &[[u32; 2]], len: u32) -> usize {
    runs.first().zip(runs.last()).map_or(0, |(first, last)| runs.len() + (last[1] / len - first[0] / len) as usize)
}

pub(super) struct Regions {
    pub pieces: Vec<Piece>,
    /// The region of each piece. They are counted from 0, in the order of their first pieces.
    pub labels: Vec<u32>,
    /// The pixels of each region.
    pub areas: Vec<u32>,
}

impl Regions {
    /// A union-find over the pieces of neighbouring lines. With `diagonals`, pixels that share only a corner are joined.
    pub fn find(runs: &[[u32; 2]], len: u32, diagonals: bool) -> Result<Self> {
        let mut pieces = memory::with_capacity(most_pieces(runs, len))?;
        for_each_piece(runs, len, |piece| pieces.push(piece));
        // A piece's parent never comes after it.
        let mut parents: Vec<u32> = memory::with_capacity(pieces.len())?;
        let (slack, mut passed) = (u32::from(diagonals), 0);
        // With these keys, one comparison orders places on different lines too.
        let place = |line: u32, along: u32| u64::from(line) << 32 | u64::from(along);
        for (nth, piece) in pieces.iter().enumerate() {
            while place(pieces[passed].line + 1, pieces[passed].end + slack) <= place(piece.line, piece.start) {
                passed += 1;
            }
            let (mut own, mut other) = (nth as u32, passed);
            parents.push(own);
            while place(pieces[other].line + 1, pieces[other].start) < place(piece.line, piece.end + slack) {
                let theirs = root(&mut parents, other as u32);
                parents[own.max(theirs) as usize] = own.min(theirs);
                (own, other) = (own.min(theirs), other + 1);
            }
        }
        let (mut labels, mut areas) = (parents, memory::with_capacity(pieces.len())?);
        for (nth, piece) in pieces.iter().enumerate() {
            labels[nth] = if labels[nth] as usize == nth {
                areas.push(0);
                areas.len() as u32 - 1
            } else {
                labels[labels[nth] as usize]
            };
            areas[labels[nth] as usize] += piece.end - piece.start;
        }
        Ok(Self { pieces, labels, areas })
    }
}

#[inline(always)]
fn root(parents: &mut [u32], mut piece: u32) -> u32 {
    while parents[piece as usize] != piece {
        let grandparent = parents[parents[piece as usize] as usize];
        (parents[piece as usize], piece) = (grandparent, grandparent);
    }
    piece
}
