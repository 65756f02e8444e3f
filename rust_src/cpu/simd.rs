//! Chooses the instruction set at run time.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use fearless_simd::{Level, Simd, SimdBase};

use crate::{Error, Result};

/// AVX2, but for the matrix kernel.
#[cfg(target_arch = "x86_64")]
const AVX512F: &str = "avx512f";

/// The levels that this CPU can run, best first.
pub(crate) fn available() -> &'static [(&'static str, Level)] {
    static LEVELS: OnceLock<Vec<(&str, Level)>> = OnceLock::new();
    LEVELS.get_or_init(|| {
        let mut levels = Vec::new();
        #[cfg(target_arch = "x86_64")]
        {
            levels.extend(Level::new().as_avx512().map(|token| ("avx512", Level::Avx512(token))));
            if levels.is_empty() && is_x86_feature_detected!("avx512f") {
                levels.extend(Level::new().as_avx2().map(|token| (AVX512F, Level::Avx2(token))));
            }
            levels.extend(Level::new().as_avx2().map(|token| ("avx2", Level::Avx2(token))));
        }
        levels.push((if cfg!(target_arch = "aarch64") { "neon" } else { "baseline" }, Level::baseline()));
        levels
    })
}

const UNDECIDED: usize = usize::MAX;
/// An index into [`available`].
static CHOSEN: AtomicUsize = AtomicUsize::new(UNDECIDED);

pub(crate) fn force(name: &str) -> Result<()> {
    let Some(index) = available().iter().position(|level| level.0 == name) else {
        let names: Vec<_> = available().iter().map(|level| level.0).collect();
        return Err(Error::input("BOXWOOD_SIMD", format!("one of {names:?} on this CPU"), format!("{name:?}")));
    };
    CHOSEN.store(index, Ordering::Relaxed);
    Ok(())
}

/// Takes the level that `BOXWOOD_SIMD` names, or the best one.
pub(crate) fn choose() -> Result<()> {
    let name = std::env::var("BOXWOOD_SIMD").unwrap_or_default().trim().to_ascii_lowercase();
    force(if name.is_empty() { available()[0].0 } else { &name })
}

#[inline]
pub(crate) fn current() -> (&'static str, Level) {
    if CHOSEN.load(Ordering::Relaxed) == UNDECIDED && choose().is_err() {
        CHOSEN.store(0, Ordering::Relaxed);
    }
    available()[CHOSEN.load(Ordering::Relaxed)]
}

#[cfg(target_arch = "x86_64")]
pub(crate) fn is_avx512f() -> bool {
    current().0 == AVX512F
}

/// Whether a register holds a whole vector, and one instruction can shuffle its bytes.
pub(crate) fn has_wide_registers() -> bool {
    dispatch!(simd => register_bytes(simd)) == 64
}

#[inline(always)]
pub(super) fn register_bytes<S: Simd>(_: S) -> usize {
    S::u8s::LEN
}

/// The instruction set that the CPU kernels use: `"avx512"`, `"avx512f"`, `"avx2"`, `"neon"` or `"baseline"`.
///
/// It is the best that the CPU has, unless the environment variable `BOXWOOD_SIMD` names another one that it has.
pub fn simd_level() -> &'static str {
    current().0
}

/// Evaluates `$body`, compiled for each level, with `$simd` as the current level's token.
///
/// Only inlined code gets the level's instructions: mark every function that handles vectors `#[inline(always)]`,
/// and dispatch inside a task, not around it. (`fearless_simd::dispatch!` would compile an SSE4.2 copy as well.)
macro_rules! dispatch {
    ($simd:ident => $body:expr) => {
        match $crate::cpu::simd::current().1 {
            #[cfg(target_arch = "x86_64")]
            fearless_simd::Level::Avx512($simd) => $crate::cpu::simd::dispatch!(@at $simd, $body),
            #[cfg(target_arch = "x86_64")]
            fearless_simd::Level::Avx2($simd) => $crate::cpu::simd::dispatch!(@at $simd, $body),
            #[cfg(target_arch = "x86_64")]
            baseline => {
                let $simd = baseline.as_sse2().expect("SSE2 is part of x86-64");
                $crate::cpu::simd::dispatch!(@at $simd, $body)
            }
            #[cfg(not(target_arch = "x86_64"))]
            baseline => fearless_simd::dispatch!(baseline, $simd => $body),
        }
    };
    (@at $simd:ident, $body:expr) => {
        fearless_simd::Simd::vectorize($simd, #[inline(always)] || $body)
    };
}
pub(crate) use dispatch;
