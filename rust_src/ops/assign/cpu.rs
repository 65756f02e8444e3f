//! Assignment on the CPU. Each image is a task.
//!
//! Objects take turns. Each measures its candidates, leaves its marks on their points, and forgets them, so memory
//! does not grow with the number of candidates.

use super::candidates::{Grid, Listed, is_index};
use super::measure::{align, rotated_overlaps, upright_overlaps};
use super::{AssignTaskAlignedInputs, AssignTaskAlignedOptions, Plan};
use crate::cpu::copy::{RowMajor, copy};
use crate::cpu::executor;
use crate::cpu::simd::dispatch;
use crate::memory::{self, Scratch};
use crate::real::{Real, with_real};
use crate::tensor::Tiles;
use crate::vector::LANES;
use crate::{Error, OverlapMetric, Result, View, ViewMut};

pub(super) fn run(
    plan: Plan,
    inputs: AssignTaskAlignedInputs,
    options: &AssignTaskAlignedOptions,
    [matches, targets]: [ViewMut; 2],
) -> Result<()> {
    let labels = RowMajor::<f64>::of(inputs.labels)?;
    if let Some(label) = labels.iter().find(|&&label| label != -1.0 && !is_index(label, plan.classes)) {
        let expected = format!("whole numbers below the {} classes of scores, or -1 to pad", plan.classes);
        return Err(Error::input("labels", expected, label));
    }
    with_real!([inputs.precision()], F => {
        let source = match inputs.pairs {
            Some(pairs) => Source::Listed(Listed::<F>::new(pairs, plan)?),
            None => Source::Regions(Grid::new(inputs.points)?),
        };
        if plan.images == 0 || plan.points == 0 {
            return Ok(());
        }
        let (matches, targets) = (Tiles::new(matches, [1])?, Tiles::new(targets, [1])?);
        let cycles = memory::product([plan.images, (10 * plan.points).saturating_add(2000 * plan.objects)]);
        executor::for_each(0..plan.images, cycles, |image| {
            let labels = &labels[image * plan.objects..][..plan.objects];
            let (found, scaled) = collect_offers(plan, inputs, options, &source, image, labels)?.settle(plan, options)?;
            copy(View::new(&found, &[1, plan.points])?, matches.claim([image]));
            copy(View::new(&scaled, &[1, plan.points])?, targets.claim([image]));
            Ok(())
        })
    })
}

enum Source<'a, F> {
    Regions(Grid),
    Listed(Listed<'a, F>),
}

/// An object and one of its candidates.
#[derive(Clone, Copy)]
struct Pair<F> {
    object: u32,
    point: u32,
    overlap: F,
    alignment: F,
}

/// Leaves the best `count` of `pairs` in no order, and returns those.
fn best<F: Real>(pairs: &mut [Pair<F>], count: usize) -> &[Pair<F>] {
    if pairs.len() <= count {
        return pairs;
    }
    let order = |a: &Pair<F>, b: &Pair<F>| b.alignment.partial_cmp(&a.alignment).expect("NaN has been replaced");
    pairs.select_nth_unstable_by(count, |a, b| order(a, b).then(a.point.cmp(&b.point))).0
}

/// What the objects of an image have left on its points.
struct Offers<F> {
    /// For each point, the pair with the largest overlap so far.
    closest: Vec<Pair<F>>,
    /// For each point, one more than the place of its first claim in `claims`, or 0.
    first_claims: Scratch<u32>,
    /// The first claim on each point that has one, and whether there was another.
    claims: Vec<(Pair<F>, bool)>,
    /// Whether an alignment was not finite.
    is_spoilt: bool,
}

fn collect_offers<F: Real>(
    plan: Plan,
    inputs: AssignTaskAlignedInputs,
    options: &AssignTaskAlignedOptions,
    source: &Source<F>,
    image: usize,
    labels: &[f64],
) -> Result<Offers<F>> {
    let (boxes, truth) = (inputs.boxes.select(0, image), inputs.truth.select(0, image));
    let (numbers, scores) = (truth.shape()[1], inputs.scores.select(0, image));
    let regions = RowMajor::<f64>::of(inputs.regions.map_or(truth, |regions| regions.select(0, image)))?;
    let (boxes, truth) = (RowMajor::<F>::of(boxes)?, RowMajor::<F>::of(truth)?);
    // Lanes past an object's last candidate hold earlier ones, and are measured for nothing.
    let room = [plan.points.next_multiple_of(LANES)];
    let (mut points, mut overlaps) = (Scratch::<u32>::zeroed(&room)?, Scratch::<F>::zeroed(&room)?);
    let (mut alignments, mut eligible) = (Scratch::<F>::zeroed(&room)?, memory::with_capacity(plan.points)?);
    let (points, overlaps, alignments) = (&mut *points, &mut *overlaps, &mut *alignments);
    let mut offers = Offers::new(plan)?;
    for (object, &label) in labels.iter().enumerate().filter(|&(_, &label)| label >= 0.0) {
        let row = object * numbers..(object + 1) * numbers;
        let count = match source {
            Source::Regions(grid) => grid.find(&regions[row.clone()], points),
            Source::Listed(listed) => listed.find(image, object, points, overlaps),
        };
        for (score, &point) in alignments.iter_mut().zip(&points[..count]) {
            *score = F::from_f64(scores.element([point as usize, label as usize]));
        }
        let (lanes, boxes) = (count.next_multiple_of(LANES), (&truth[row], &*boxes));
        dispatch!(simd => {
            match (source, options.metric) {
                (Source::Listed(_), _) => {}
                (_, OverlapMetric::ProbIou) => rotated_overlaps(boxes, &points[..lanes], overlaps),
                (_, metric) => upright_overlaps(simd, metric, boxes, &points[..lanes], overlaps),
            }
            align(options, &mut overlaps[..lanes], alignments);
        });
        eligible.clear();
        for ((&point, &overlap), &alignment) in points[..count].iter().zip(&*overlaps).zip(&*alignments) {
            let pair = Pair { object: object as u32, point, overlap, alignment };
            offers.note(pair);
            if alignment > F::ZERO || !options.positive_only {
                eligible.push(pair);
            }
        }
        best(&mut eligible, options.top_k).iter().for_each(|&pair| offers.claim(pair));
    }
    Ok(offers)
}

impl<F: Real> Offers<F> {
    fn new(plan: Plan) -> Result<Self> {
        let nothing = Pair { object: 0, point: 0, overlap: F::ZERO - F::ONE, alignment: F::ZERO };
        Ok(Self {
            closest: memory::filled(nothing, plan.points)?,
            first_claims: Scratch::zeroed(&[plan.points])?,
            claims: memory::with_capacity(plan.points)?,
            is_spoilt: false,
        })
    }

    fn note(&mut self, pair: Pair<F>) {
        let closest = &mut self.closest[pair.point as usize];
        *closest = std::hint::select_unpredictable(pair.overlap > closest.overlap, pair, *closest);
        self.is_spoilt |= pair.alignment == F::INFINITY;
    }

    fn claim(&mut self, pair: Pair<F>) {
        match self.first_claims[pair.point as usize] {
            0 => {
                self.claims.push((pair, false));
                self.first_claims[pair.point as usize] = self.claims.len() as u32;
            }
            place => self.claims[place as usize - 1].1 = true,
        }
    }

    /// The matches and the targets.
    fn settle(self, plan: Plan, options: &AssignTaskAlignedOptions) -> Result<(Scratch<i64>, Scratch<F>)> {
        let winner = |&(first, is_contested): &(Pair<F>, bool)| match is_contested {
            true => self.closest[first.point as usize],
            false => first,
        };
        let mut won = memory::collect(self.claims.iter().map(winner))?;
        if options.positive_only && options.final_k.is_some() {
            won.retain(|pair| pair.alignment > F::ZERO);
        }
        won.sort_unstable_by_key(|pair| pair.object);
        let (mut matches, mut targets) = (Scratch::new(&[plan.points])?, Scratch::zeroed(&[plan.points])?);
        matches.fill(-1);
        for pairs in won.chunk_by_mut(|a, b| a.object == b.object) {
            let kept = best(pairs, options.final_k.unwrap_or(usize::MAX));
            let most = |field: fn(&Pair<F>) -> F| kept.iter().map(field).fold(F::ZERO, F::at_least).to_f64();
            let (overlap, divisor) = (most(|pair| pair.overlap), most(|pair| pair.alignment) + options.eps);
            for pair in kept {
                let share = if divisor > 0.0 { pair.alignment.to_f64() / divisor } else { 0.0 };
                matches[pair.point as usize] = i64::from(pair.object);
                targets[pair.point as usize] = F::from_f64(share * overlap);
            }
        }
        if self.is_spoilt {
            targets.fill(F::NAN);
        }
        Ok((matches, targets))
    }
}
