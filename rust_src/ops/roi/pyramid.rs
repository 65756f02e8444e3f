//! Which level of a feature pyramid a box is pooled from.

use super::regions::Region;

/// Level `k` has a scale of 2⁻ᵏ, and a box whose side is `canonical_scale` belongs on `canonical_level`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Pyramid {
    pub canonical_scale: f64,
    pub canonical_level: i32,
}

/// The areas at which a box moves from one map to the next.
pub(crate) struct AreaLimits {
    /// The least area for each map but the first.
    pub least: Vec<f64>,
    double: bool,
}

impl Pyramid {
    /// `scales` must be positive and must not increase. `double` says whether areas are float64.
    pub fn limits(self, scales: &[f64], double: bool) -> AreaLimits {
        let wanted = |area: f64| match double {
            true => f64::from(self.canonical_level) + (area.sqrt() / self.canonical_scale).log2() + 1e-6,
            false => f64::from(
                self.canonical_level as f32 + ((area as f32).sqrt() / self.canonical_scale as f32).log2() + 1e-6,
            ),
        };
        let least = scales.windows(2).map(|pair| {
            // A box takes the nearest level, and the finer one on a tie.
            let midway = -(pair[0].log2() + pair[1].log2()) / 2.0;
            // Positive floats are ordered as their bits are, so this finds the exact point where rounding tips over.
            let (mut below, mut above) = (0, f64::INFINITY.to_bits());
            while above - below > 1 {
                let middle = below.midpoint(above);
                *(if wanted(f64::from_bits(middle)).floor() > midway { &mut above } else { &mut below }) = middle;
            }
            f64::from_bits(above)
        });
        AreaLimits { least: least.collect(), double }
    }
}

impl AreaLimits {
    /// The index of the map for a box.
    pub fn level(&self, region: &impl Region) -> usize {
        let area = region.area(self.double);
        self.least.iter().filter(|&&least| area >= least).count()
    }
}
