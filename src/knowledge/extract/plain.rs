//! Text formats whose source is kept as it is, so that a quotation can be found in the file.

use std::sync::LazyLock;

use regex::Regex;

use super::{Document, Section};

/// `source`, cut where each heading begins.
pub fn at_headings(source: &str, headings: impl IntoIterator<Item = (usize, String)>) -> Document {
    let starts: Vec<_> =
        [(0, String::new())].into_iter().chain(headings).chain([(source.len(), String::new())]).collect();
    let section = |pair: &[(usize, String)]| Section {
        heading: pair[0].1.clone(),
        text: source[pair[0].0..pair[1].0].to_owned(),
        ..Section::default()
    };
    let title = starts.get(1).filter(|(at, _)| *at < 200).map(|(_, heading)| heading.clone()).unwrap_or_default();
    Document { title, ..Document::of(starts.windows(2).map(section).collect()) }
}

pub fn latex(source: &str) -> Document {
    static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        [
            r"(?m)^[ \t]*%.*\n?",
            r"\\(?:part|chapter|(?:sub){0,2}section|paragraph)\*?(?:\[[^\]]*\])?\{((?:[^{}]|\{[^{}]*\})*)\}",
            r"\\title\{([^{}]*)\}",
        ]
        .map(|pattern| Regex::new(pattern).expect("a fixed pattern"))
    });
    let [comments, headings, title] = &*PATTERNS;
    // A blank line stands for a comment, so that no sentence spans the gap.
    let body = comments.replace_all(source.split_once(r"\begin{document}").map_or(source, |cut| cut.1), "\n");
    let document =
        at_headings(&body, headings.captures_iter(&body).map(|found| (found.get_match().start(), found[1].to_owned())));
    Document { title: title.captures(source).map_or(document.title.clone(), |found| found[1].to_owned()), ..document }
}

pub fn rst(source: &str) -> Document {
    let lines: Vec<_> = source.split_inclusive('\n').collect();
    let is_rule = |line: &str| {
        let line = line.trim_end().as_bytes();
        line.len() > 2 && line[0].is_ascii_punctuation() && line.iter().all(|mark| *mark == line[0])
    };
    let underlined = lines.windows(2).filter(|pair| pair[0].contains(char::is_alphanumeric) && is_rule(pair[1]));
    at_headings(
        source,
        underlined.map(|pair| (pair[0].as_ptr().addr() - source.as_ptr().addr(), pair[0].trim().to_owned())),
    )
}

/// Rows of text. The header is the first row with two filled cells, since a title may stand above it.
pub fn rows(heading: &str, text: String) -> Section {
    let is_header = |line: &&str| line.split([',', ';', '\t', '|']).filter(|cell| !cell.trim().is_empty()).count() > 1;
    let header = text.lines().take(10).find(is_header).or(text.lines().next()).unwrap_or_default().to_owned();
    Section { page: None, heading: heading.to_owned(), header, text }
}

pub fn table(source: &str) -> Document {
    Document::of(vec![rows("", source.to_owned())])
}
