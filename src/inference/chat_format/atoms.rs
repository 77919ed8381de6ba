//! Comparing rendered texts in units that never split a marker or a word.

use std::sync::LazyLock;

use regex::Regex;

/// A marker such as `<|end|>` or `[TOOL_CALLS]`, a fence, a word, or else one character.
static ATOM: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"<[^<> \n]+>|\[/?[A-Z_ ]{3,}\]|```[a-z]*|[A-Za-z0-9_]+|(?s:.)").expect("the pattern is a constant")
});

pub fn atoms(text: &str) -> Vec<&str> {
    ATOM.find_iter(text).map(|found| found.as_str()).collect()
}

pub fn is_marker(atom: &str) -> bool {
    atom.len() > 2 && atom.starts_with(['<', '['])
}

pub fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}

fn shared<'a>(one: impl Iterator<Item = &'a str>, other: impl Iterator<Item = &'a str>) -> usize {
    one.zip(other).take_while(|(a, b)| a == b).map(|(atom, _)| atom.len()).sum()
}

/// How many bytes both texts start with.
pub fn shared_start(one: &str, other: &str) -> usize {
    shared(atoms(one).into_iter(), atoms(other).into_iter())
}

/// How many bytes both texts end with.
pub fn shared_end(one: &str, other: &str) -> usize {
    shared(atoms(one).into_iter().rev(), atoms(other).into_iter().rev())
}

/// Where each marker of a text starts and ends.
pub fn markers(text: &str) -> impl Iterator<Item = std::ops::Range<usize>> {
    ATOM.find_iter(text).filter(|found| is_marker(found.as_str())).map(|found| found.range())
}

/// The text before each of `stops`, which come in this order, and the text after the last.
pub fn cut<'a, const N: usize>(mut text: &'a str, stops: [&str; N]) -> Option<([&'a str; N], &'a str)> {
    let mut parts = [""; N];
    for (part, stop) in parts.iter_mut().zip(stops) {
        (*part, text) = text.split_once(stop)?;
    }
    Some((parts, text))
}
