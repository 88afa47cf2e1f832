//! Seeded mutations of good input, for the tests of each parser. `FUZZ=N` tries N times as many, and `SEED=N` others.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// What means something to YAML, an expression, a shell, a number or an encoding.
const PIECES: &[&str] = &[
    "\n",
    "\r\n",
    " ",
    "  ",
    "\t",
    ":",
    ": ",
    "- ",
    "[",
    "]",
    "{",
    "}",
    "(",
    ")",
    ",",
    "&a ",
    "*a",
    "<<: ",
    "!",
    "!!int ",
    "? ",
    "|",
    ">",
    "~",
    "#",
    "---\n",
    "\"",
    "'",
    "`",
    "\\",
    "$",
    "$(",
    "${",
    "${{",
    "}}",
    "{{",
    "<+",
    "<+input>",
    ".",
    "..",
    "/",
    "*",
    "**",
    "?",
    "=",
    "==",
    "=~",
    "&&",
    "+",
    "-",
    "%",
    "@",
    ";",
    "<<E\n",
    "0",
    "-1",
    "0.5",
    "1e999",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551616",
    "null",
    "true",
    "\"\"",
    "[]",
    "{}",
    "\0",
    "é",
    "ß",
    "İ",
    "\u{feff}",
    "\u{2028}",
    "😀",
];

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("it must be a number"))
}

/// Picks a byte, a word or a line.
fn stretch(random: &mut fastrand::Rng, text: &[u8]) -> std::ops::Range<usize> {
    let at = random.usize(..=text.len());
    let is_edge: fn(&u8) -> bool = match random.u8(..4) {
        0 => return at..at,
        1 => return at..text.len().min(at + 1),
        2 => |byte| !byte.is_ascii_alphanumeric(),
        _ => |byte| *byte == b'\n',
    };
    text[..at].iter().rposition(is_edge).map_or(0, |edge| edge + 1)
        ..text[at..].iter().position(is_edge).map_or(text.len(), |edge| at + edge)
}

fn mutate(random: &mut fastrand::Rng, samples: &[&str]) -> Vec<u8> {
    let mut bytes = samples[random.usize(..samples.len())].as_bytes().to_vec();
    for _ in 0..random.u8(1..4) {
        let other = samples[random.usize(..samples.len())].as_bytes();
        let new = match random.u8(..20) {
            0..8 => PIECES[random.usize(..PIECES.len())].into(),
            8..16 => other[stretch(random, other)].to_vec(),
            16 => PIECES[random.usize(..PIECES.len())].repeat(random.usize(..300)).into(),
            17 => vec![random.u8(..)],
            _ => Vec::new(),
        };
        bytes.splice(stretch(random, &bytes), new);
    }
    bytes
}

/// `accepts` must not panic. It has to take some inputs and refuse some, or the mutations test little.
pub fn bytes(rounds: u64, samples: &[&str], accepts: impl Fn(&[u8]) -> bool) {
    let (mut random, rounds) =
        (fastrand::Rng::with_seed(setting("SEED").unwrap_or(1)), rounds * setting("FUZZ").unwrap_or(1));
    let (mut accepted, mut findings) = (0, Vec::new());
    for input in (0..rounds).map(|_| mutate(&mut random, samples)) {
        match catch_unwind(AssertUnwindSafe(|| accepts(&input))) {
            Ok(is_accepted) => accepted += u64::from(is_accepted),
            Err(_) => findings.push(String::from_utf8_lossy(&input).into_owned()),
        }
    }
    findings.sort_by_key(String::len);
    assert!(findings.is_empty(), "{} inputs fail, such as {:#?}", findings.len(), &findings[..findings.len().min(8)]);
    assert!((rounds / 50..rounds).contains(&accepted), "{accepted} of {rounds} were accepted");
}

pub fn text(rounds: u64, samples: &[&str], accepts: impl Fn(&str) -> bool) {
    bytes(rounds, samples, |input| accepts(&String::from_utf8_lossy(input)));
}

/// Lists the manual's YAML blocks and the tests' Harness files.
pub fn entities() -> Vec<String> {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pages = Vec::from_iter(std::fs::read_dir(root.join("docs")).unwrap().map(|page| page.unwrap().path()));
    pages.sort();
    let pages = pages.iter().filter_map(|page| std::fs::read_to_string(page).ok());
    let blocks = |page: String| {
        Vec::from_iter(page.split("```yaml\n").skip(1).filter_map(|rest| Some(rest.split_once("```")?.0.to_owned())))
    };
    let exports = include_str!("../../tests/e2e/harness.rs")
        .split("#- ")
        .skip(1)
        .filter_map(|file| Some(file.split_once('\n')?.1.split("\"#").next()?.to_owned()));
    pages.flat_map(blocks).chain(exports).collect()
}
