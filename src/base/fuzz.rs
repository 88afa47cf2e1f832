//! Seeded mutations of good input, for the tests of each parser. `FUZZ=N` tries N times as many, and `SEED=N` others.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use fastrand::Rng;

/// Fragments that mean something to YAML, an expression, a shell, a number or an encoding.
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

/// Feeds mutations of `samples` to `accepts`, which must not panic.
///
/// `accepts` has to take some inputs and refuse some, or the mutations test little.
pub fn bytes(rounds: u64, samples: &[&str], accepts: impl Fn(&[u8]) -> bool) {
    let mut random = Rng::with_seed(number_from_env("SEED").unwrap_or(1));
    let rounds = rounds * number_from_env("FUZZ").unwrap_or(1);
    let mut accepted = 0;
    let mut failing_inputs = Vec::new();
    for _ in 0..rounds {
        let input = mutate(&mut random, samples);
        match catch_unwind(AssertUnwindSafe(|| accepts(&input))) {
            Ok(true) => accepted += 1,
            Ok(false) => {}
            Err(_) => failing_inputs.push(String::from_utf8_lossy(&input).into_owned()),
        }
    }
    failing_inputs.sort_by_key(String::len);
    let shortest = &failing_inputs[..failing_inputs.len().min(8)];
    assert!(failing_inputs.is_empty(), "{} inputs fail, such as {shortest:#?}", failing_inputs.len());
    assert!((rounds / 50..rounds).contains(&accepted), "{accepted} of {rounds} were accepted");
}

/// As [`bytes`], for a parser that takes text.
pub fn text(rounds: u64, samples: &[&str], accepts: impl Fn(&str) -> bool) {
    bytes(rounds, samples, |input| accepts(&String::from_utf8_lossy(input)));
}

/// Lists the manual's YAML blocks and the tests' Harness files, as samples of entities.
pub fn entities() -> Vec<String> {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs");
    let mut pages: Vec<PathBuf> = std::fs::read_dir(docs).unwrap().map(|page| page.unwrap().path()).collect();
    pages.sort();

    let mut samples = Vec::new();
    for page in pages {
        let Ok(text) = std::fs::read_to_string(page) else { continue };
        for after_fence in text.split("```yaml\n").skip(1) {
            if let Some((block, _)) = after_fence.split_once("```") {
                samples.push(block.to_owned());
            }
        }
    }
    for fixture in include_str!("../../tests/e2e/harness.rs").split("#- ").skip(1) {
        let Some((_path, rest)) = fixture.split_once('\n') else { continue };
        let content = rest.split_once("\"#").map_or(rest, |(content, _)| content);
        samples.push(content.to_owned());
    }
    samples
}

fn number_from_env(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().expect("it must be a number"))
}

/// Takes a sample, and replaces one to three parts of it.
fn mutate(random: &mut Rng, samples: &[&str]) -> Vec<u8> {
    let mut bytes = pick(random, samples).as_bytes().to_vec();
    for _ in 0..random.u8(1..4) {
        let donor = pick(random, samples).as_bytes();
        let replacement = match random.u8(..20) {
            0..8 => pick(random, PIECES).into(),
            8..16 => donor[pick_range(random, donor)].to_vec(),
            16 => pick(random, PIECES).repeat(random.usize(..300)).into(),
            17 => vec![random.u8(..)],
            _ => Vec::new(),
        };
        bytes.splice(pick_range(random, &bytes), replacement);
    }
    bytes
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// Picks a position, a byte, a word or a line.
fn pick_range(random: &mut Rng, text: &[u8]) -> Range<usize> {
    let at = random.usize(..=text.len());
    let is_boundary: fn(&u8) -> bool = match random.u8(..4) {
        0 => return at..at,
        1 => return at..text.len().min(at + 1),
        2 => |byte| !byte.is_ascii_alphanumeric(),
        _ => |byte| *byte == b'\n',
    };
    let start = text[..at].iter().rposition(is_boundary).map_or(0, |boundary| boundary + 1);
    let end = text[at..].iter().position(is_boundary).map_or(text.len(), |boundary| at + boundary);
    start..end
}
