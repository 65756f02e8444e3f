//! Random calls of every operator, in any shape, layout and dtype, with non-finite and extreme values.
//!
//! A call must not panic or hang, or write between its outputs' elements. If it succeeds it must write them all, and if
//! it is refused, none. `make fuzz` runs this for long; `BOXWOOD_FUZZ_SEED` names the first seed.

mod assign;
mod call;
mod deform_conv2d;
mod draw;
mod mask_bits;
mod ms_deform_attn;
mod nms;
mod overlap;
mod paste;
mod resize;
mod roi;
mod runs;
mod views;
mod yolo;

use std::sync::LazyLock;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use boxwood::Error;
use call::Operator;
use draw::Draw;

static OPERATORS: LazyLock<Vec<Operator>> = LazyLock::new(|| {
    [
        nms::OPERATORS,
        overlap::OPERATORS,
        paste::OPERATORS,
        mask_bits::OPERATORS,
        resize::OPERATORS,
        runs::OPERATORS,
        roi::OPERATORS,
        deform_conv2d::OPERATORS,
        ms_deform_attn::OPERATORS,
        assign::OPERATORS,
        yolo::OPERATORS,
        views::OPERATORS,
    ]
    .concat()
});

const SEEDS_BY_DEFAULT: u64 = 6_000;
/// Only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(120);

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect("a whole number"))
}

/// Whether the call was accepted.
fn run(seed: u64) -> bool {
    let (result, outputs) = OPERATORS[seed as usize % OPERATORS.len()].1(&mut Draw::new(seed));
    for output in outputs {
        match result {
            Ok(()) => output.assert_written(true),
            Err(Error::Input { .. }) => output.assert_written(false),
            Err(_) => {}
        }
    }
    result.is_ok()
}

#[test]
fn no_call_panics_hangs_or_strays() {
    let (first, seconds) = (setting("BOXWOOD_FUZZ_SEED").unwrap_or(0), setting("BOXWOOD_FUZZ_SECONDS"));
    let (start, (sender, finished)) = (Instant::now(), channel());
    std::thread::spawn(move || {
        let goes_on =
            |&seed: &u64| seconds.map_or(seed < first + SEEDS_BY_DEFAULT, |most| start.elapsed().as_secs() < most);
        (first..).take_while(goes_on).for_each(|seed| sender.send(Some(run(seed))).unwrap());
        sender.send(None).unwrap();
    });
    let mut accepted = vec![0; OPERATORS.len()];
    for seed in first.. {
        let nth = seed as usize % OPERATORS.len();
        match finished.recv_timeout(PATIENCE) {
            Ok(Some(is_accepted)) => accepted[nth] += usize::from(is_accepted),
            Ok(None) => {
                println!("{} calls, {} of them accepted", seed - first, accepted.iter().sum::<usize>());
                break;
            }
            Err(RecvTimeoutError::Timeout) => panic!("{} hangs at seed {seed}", OPERATORS[nth].0),
            Err(RecvTimeoutError::Disconnected) => panic!("{} fails at seed {seed}", OPERATORS[nth].0),
        }
    }
    assert!(!accepted.contains(&0), "some operator refused every call: {accepted:?}");
}
