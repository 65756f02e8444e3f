//! Lets the tests see and force each choice of a route, so that they check it whichever the rules would take.
//!
//! Every choice is made on the calling thread.

use std::cell::RefCell;

/// The names of the options, and of the one that was taken.
pub(crate) type Choice = (Vec<&'static str>, &'static str);

struct Forcing {
    names: Vec<String>,
    met: Vec<Choice>,
}

thread_local! {
    static FORCING: RefCell<Option<Forcing>> = const { RefCell::new(None) };
}

/// The caller's `own` choice, unless one of the `options` is forced.
pub(super) fn pick<T: Copy>(options: impl Iterator<Item = T> + Clone, name: impl Fn(T) -> &'static str, own: T) -> T {
    FORCING.with_borrow_mut(|forcing| {
        let Some(Forcing { names, met }) = forcing else { return own };
        let taken = options.clone().find(|&option| names.iter().any(|forced| forced == name(option))).unwrap_or(own);
        met.push((options.map(&name).collect(), name(taken)));
        taken
    })
}

/// Whether to do what `name` says: if it `pays`, or is forced.
pub(crate) fn takes(name: &'static str, pays: bool) -> bool {
    pick([true].into_iter(), |is_taken| if is_taken { name } else { "" }, pays)
}

/// Runs `call`, which takes the routes with these `names` wherever it can. Also returns the choices that it met.
#[cfg(feature = "python")]
pub(crate) fn with_routes<R>(names: Vec<String>, call: impl FnOnce() -> R) -> (R, Vec<Choice>) {
    let outer = FORCING.replace(Some(Forcing { names, met: Vec::new() }));
    let result = call();
    (result, FORCING.replace(outer).map(|forcing| forcing.met).unwrap_or_default())
}
