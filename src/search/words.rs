//! The wording of a request: listed phrases, quotations and file names.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

static LISTS: LazyLock<HashMap<String, Vec<String>>> = LazyLock::new(|| {
    let lists: HashMap<String, String> = toml::from_str(include_str!("words.toml")).expect("a fixed file");
    lists.into_iter().map(|(name, items)| (name, items.split(',').map(plain).collect())).collect()
});

/// One of the lists of `words.toml`.
pub fn list(name: &str) -> &'static [String] {
    &LISTS[name]
}

pub fn listed(name: &str, word: &str) -> bool {
    list(name).contains(&word.to_lowercase())
}

/// A token without the punctuation around it.
pub fn bare(token: &str) -> &str {
    let token = token.trim_start_matches(|c: char| !c.is_alphanumeric() && !"./~_".contains(c));
    token.trim_end_matches(|c: char| !c.is_alphanumeric() && !"/_".contains(c))
}

/// `text` in lower case, as bare tokens with one space between them.
pub fn plain(text: &str) -> String {
    let tokens: Vec<_> = text.split_whitespace().map(bare).filter(|token| !token.is_empty()).collect();
    tokens.join(" ").to_lowercase().replace('’', "'")
}

pub fn holds(text: &str, phrases: &[String]) -> bool {
    let text = format!(" {} ", plain(text));
    phrases.iter().any(|phrase| text.contains(&format!(" {phrase} ")))
}

/// Whether `word` stands in `text` with no letter or digit beside it.
pub fn has_word(text: &str, word: &str) -> bool {
    let (text, word) = (text.to_lowercase(), word.to_lowercase());
    let joins = |c: char| c.is_alphanumeric() && !crate::text::is_cjk(c);
    text.match_indices(&word).any(|(at, _)| {
        !(word.starts_with(joins) && text[..at].ends_with(joins)
            || word.ends_with(joins) && text[at + word.len()..].starts_with(joins))
    })
}

pub fn says(text: &str, name: &str) -> bool {
    holds(text, list(name))
}

/// What follows in `text`, made plain, if it begins with one of `phrases`.
pub fn after_opening(text: &str, phrases: &[String]) -> Option<String> {
    let text = plain(text) + " ";
    let rests = phrases.iter().filter_map(|phrase| text.strip_prefix(&format!("{phrase} ")));
    rests.min_by_key(|rest| rest.len()).map(|rest| rest.trim_end().to_owned())
}

/// `text`, made plain, from its first word of substance on.
pub fn substance(text: &str) -> String {
    let mut text = plain(text);
    while let Some(rest) = after_opening(&text, list("filler")).or_else(|| after_opening(&text, list("polite"))) {
        text = rest;
    }
    text
}

/// Whether the first words of substance in `text` are one of `phrases`.
pub fn opens_with(text: &str, phrases: &[String]) -> bool {
    after_opening(&substance(text), phrases).is_some()
}

pub fn ends_with(text: &str, name: &str) -> bool {
    let text = format!(" {}", plain(text));
    list(name).iter().any(|phrase| text.ends_with(&format!(" {phrase}")))
}

/// The text before and after each place where a listed phrase stands.
pub fn around<'a>(text: &'a str, name: &str) -> Vec<(&'a str, &'a str)> {
    let phrases: Vec<_> = list(name).iter().map(|phrase| regex::escape(phrase)).collect();
    let finder = Regex::new(&format!(r"(?i)(?:^|\s)(?:{})[\s:]+", phrases.join("|"))).expect("escaped phrases");
    finder.find_iter(text).map(|found| (&text[..found.start()], &text[found.end()..])).collect()
}

/// The passages in quotation marks. An apostrophe opens none.
pub fn quoted(text: &str) -> Vec<&str> {
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""([^"]+)"|“([^”]+)”|`([^`]+)`|\B['‘]((?:[^'’]|\b['’]\b)+)['’]\B"#).expect("a fixed pattern")
    });
    QUOTED.captures_iter(text).map(|found| found.extract::<1>().1[0]).collect()
}

/// A request's instruction, and any text that it hands over after a colon or a line break.
pub fn instruction_and_payload(text: &str) -> (&str, &str) {
    let quotations = quoted(text);
    let is_quoted =
        |at: usize| quotations.iter().any(|inner| inner.as_bytes().as_ptr_range().contains(&text[at..].as_ptr()));
    let breaks = text.match_indices([':', '\n']).map(|(at, _)| at);
    let mut breaks = breaks.filter(|at| {
        !is_quoted(*at) && (text[*at..].starts_with('\n') || text[at + 1..].starts_with(char::is_whitespace))
    });
    // A word or two before a colon, as in "quick one:", is only a lead-in.
    let at = breaks.find(|at| {
        text[..*at].split_whitespace().any(|word| listed("asking", word)) || text[..*at].split_whitespace().count() > 2
    });
    at.map_or((text, ""), |at| (&text[..at], text[at + 1..].trim()))
}

/// The web addresses in a text, without the punctuation after them.
pub fn addresses(text: &str) -> Vec<&str> {
    static ADDRESS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"https?://[^\s<>"`，。]+"#).expect("a fixed pattern"));
    let ends = |address: &str, c: char| ".,;:!?'".contains(c) || c == ')' && !address.contains('(');
    ADDRESS.find_iter(text).map(|found| found.as_str().trim_end_matches(|c| ends(found.as_str(), c))).collect()
}

/// Whether a bare token is written like a file's name.
pub fn is_path(token: &str) -> bool {
    let Some((stem, extension)) = token.rsplit_once('.') else { return false };
    !token.contains("://")
        && !token.contains('@')
        && (!stem.is_empty() || extension.len() > 2)
        && listed("extensions", extension)
}
