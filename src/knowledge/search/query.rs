//! What a person types, as an FTS5 expression. All of it is quoted, so no punctuation is ever syntax.

use std::sync::LazyLock;

use regex::Regex;

use super::lexicon;
use crate::base::store::searchable;
use crate::base::text::is_cjk;

const MAX_PHRASES: usize = 128;

pub struct Query {
    /// Empty if there is no word to look for.
    pub expression: String,
    /// Whether only what fits the expression will do, as with NEAR or one quotation.
    pub strict: bool,
    /// Whether it has nothing but common words.
    pub vague: bool,
}

fn tokens(text: &str) -> Vec<String> {
    searchable(text).split(|c: char| !c.is_alphanumeric()).filter(|token| !token.is_empty()).map(String::from).collect()
}

fn phrase(tokens: &[String]) -> String {
    format!("\"{}\"", tokens.join(" "))
}

/// `NEAR(a b, 5)`, `a NEAR b` or `a NEAR/5 b`.
fn near(text: &str) -> Option<String> {
    static FORMS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"^NEAR ?\((?<all>[^,]+)(?:, *(?<n>[0-9]{1,6}))? *\)$|^(?<a>.+) NEAR(?:/(?<m>[0-9]{1,6}))? (?<b>.+)$",
        )
        .expect("a fixed pattern")
    });
    let found = text.contains("NEAR").then(|| FORMS.captures(text))??;
    let part = |name| found.name(name).map(|part| part.as_str());
    let all = ["all", "a", "b"].into_iter().filter_map(part).collect::<Vec<_>>().join(" ");
    // Every second piece is inside quotation marks.
    let pieces = all.split('"').enumerate().flat_map(|(index, piece)| piece.split(move |c| c == ' ' && index % 2 == 0));
    let phrases: Vec<_> = pieces
        .filter(|piece| *piece != "NEAR")
        .map(|piece| tokens(&piece.to_lowercase()))
        .filter(|tokens| !tokens.is_empty())
        .collect();
    let phrases: Vec<_> = phrases.iter().take(MAX_PHRASES).map(|tokens| phrase(tokens)).collect();
    (phrases.len() > 1).then(|| format!("NEAR({}, {})", phrases.join(" "), part("n").or(part("m")).unwrap_or("10")))
}

/// Words in `skipped` are left out like common ones, unless nothing else is there.
pub fn parse(text: &str, skipped: &[String]) -> Query {
    let text = text.trim();
    let quotation = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).filter(|inner| !inner.contains('"'));
    let quotation = quotation.map(|inner| tokens(&inner.to_lowercase())).filter(|tokens| !tokens.is_empty());
    if let Some(expression) = near(text).or(quotation.map(|tokens| phrase(&tokens))) {
        return Query { expression, strict: true, vague: false };
    }
    let is_dull =
        |token: &String| lexicon::is_stop_word(token) || skipped.iter().any(|word| word.eq_ignore_ascii_case(token));
    let (mut rare, mut dull) = (Vec::new(), Vec::new());
    let told = lexicon::list("interrogative").iter().fold(text.to_owned(), |text, word| text.replace(word, " "));
    for word in if told.contains(char::is_alphanumeric) { &told } else { text }.split_whitespace().map(tokens) {
        for run in word.chunk_by(|a, b| a.starts_with(is_cjk) == b.starts_with(is_cjk)) {
            if run[0].starts_with(is_cjk) {
                // Most words of Chinese and Japanese have two characters. One of Korean has its stem first.
                rare.extend(run.windows(2).map(phrase));
                rare.extend(
                    run.chunks(1)
                        .take(if run.len() < 3 { 1 } else { 0 })
                        .filter(|one| run.len() == 1 || one[0].as_str() >= "가")
                        .map(phrase),
                );
                dull.extend(run.chunks(1).map(phrase));
                continue;
            }
            for token in run.chunks(1) {
                if is_dull(&token[0]) { &mut dull } else { &mut rare }.push(phrase(token));
            }
            // The parts of `max_size` or `10.0.0.5` count for more side by side.
            rare.extend((run.len() > 1 && !run.iter().any(is_dull)).then(|| phrase(run)));
        }
    }
    let vague = rare.is_empty();
    let mut phrases = if vague { dull } else { rare };
    phrases.truncate(MAX_PHRASES);
    phrases.sort();
    phrases.dedup();
    Query { expression: phrases.join(" OR "), strict: false, vague }
}
