//! Reads the shipped PTX as text. `alone` in `cuda/build.py` makes the same cut.

const ENTRY: &str = ".visible .entry ";

/// A module that holds only `kernel`. The driver compiles all of a module, and a call needs few of a file's kernels.
pub(super) fn single_kernel(ptx: &str, kernel: &str) -> String {
    let mut parts = ptx.split(ENTRY);
    let mut kept = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        if part.split_once('(').is_some_and(|(name, _)| name == kernel) {
            kept.extend([ENTRY, part]);
        } else {
            kept += after_body(part);
        }
    }
    let lines = || kept.lines().filter(|line| !line.trim().is_empty() && !line.trim_start().starts_with("//"));
    let is_used = |name: &str| lines().filter(|line| line.contains(name)).nth(1).is_some();
    lines().filter(|line| variable(line).is_none_or(is_used)).flat_map(|line| [line, "\n"]).collect()
}

/// What follows the brace that closes the first one.
fn after_body(text: &str) -> &str {
    let mut depth = 0;
    for (at, brace) in text.match_indices(['{', '}']) {
        depth += if brace == "{" { 1 } else { -1 };
        if depth == 0 {
            return &text[at + 1..];
        }
    }
    ""
}

/// The name that a line such as `.global .align 4 .u32 BLOCK = 256;` declares for the whole module.
fn variable(line: &str) -> Option<&str> {
    let declaration = [".global ", ".shared ", ".const "].iter().find_map(|space| line.strip_prefix(space))?;
    declaration.split(['[', '=', ';']).next()?.split_whitespace().last()
}

/// The size of a kernel's one parameter. `cuLaunchKernel` would read that many bytes, whatever it was given.
pub(super) fn parameter_bytes(ptx: &str, kernel: &str) -> Option<usize> {
    let after = ptx.split_once(&format!(" {kernel}_param_0["))?.1;
    let (bytes, rest) = after.split_once(']')?;
    bytes.parse().ok().filter(|_| rest.trim_start().starts_with(')'))
}

#[cfg(test)]
mod tests {
    /// `tests/cuda/test_first_use.py` holds the Python version to the same pair of files.
    #[test]
    fn a_cut_has_one_kernel_and_what_it_names() {
        let read = |name| std::fs::read_to_string(format!("{}/tests/cuda/cut/{name}", env!("CARGO_MANIFEST_DIR")));
        assert_eq!(super::single_kernel(&read("whole.ptx").unwrap(), "fill"), read("fill.ptx").unwrap());
    }
}
