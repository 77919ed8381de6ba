//! Narrowed schemas, and the parts of a request that they are made from.

use serde::Serialize;
use serde_json::{Value, json};

use super::Desk;
use crate::protocol::Scene;
use crate::search::{self, Hit, Unit, words};

/// The most lines that a model is asked to choose among.
pub const MAX_CHOICES: usize = 40;

pub fn only(value: impl Serialize) -> Value {
    json!({ "const": value })
}

pub fn one_of<T: Serialize>(values: impl IntoIterator<Item = T>) -> Value {
    let mut distinct = Vec::new();
    for value in values.into_iter().map(|value| json!(value)) {
        if !distinct.contains(&value) {
            distinct.push(value);
        }
    }
    json!({ "enum": distinct })
}

pub fn matching(pattern: &str) -> Value {
    json!({ "type": "string", "pattern": format!("^(?:{pattern})$") })
}

pub fn any_text() -> Value {
    json!({ "type": "string", "minLength": 1 })
}

/// The name and text of each readable file of the scene.
pub fn texts<'a>(desk: &Desk, scene: &'a Scene) -> impl Iterator<Item = (&'a str, String)> {
    scene.files.iter().filter_map(|name| Some((name.as_str(), desk.read(name).ok()?)))
}

/// Whether the request has `name`, or its last part, straight after one of a list of words.
pub fn follows(request: &str, list: &str, name: &str) -> bool {
    words::around(request, list).iter().any(|(_, after)| opens_with_file(after, name))
}

/// Whether `text` begins with the file `name`, or its last part.
pub fn opens_with_file(text: &str, name: &str) -> bool {
    let base = name.rsplit('/').next().unwrap_or(name).to_lowercase();
    let plain = words::plain(text);
    let mut rest = plain.split(' ').skip_while(|word| ["the", "my", "our", "a", "new", "file", "in"].contains(word));
    rest.next().is_some_and(|word| {
        word.ends_with(&base) || base.starts_with(&format!("{word}.")) || base.starts_with(&format!("{word} "))
    })
}

/// The text that the request spells out word for word, if it does.
pub fn dictated(request: &str) -> Vec<String> {
    let (instruction, payload) = words::instruction_and_payload(request);
    let quotations = words::quoted(request).into_iter().filter(|text| !words::is_path(text));
    let said = words::around(request, "dictating").first().map(|(_, after)| *after);
    let mut texts: Vec<_> = quotations.collect();
    let handed_over = words::ends_with(instruction, "dictating") || payload.contains('\n') || !payload.contains(',');
    if !payload.is_empty() && handed_over && !texts.iter().any(|text| text.len() + 7 > payload.len()) {
        texts = vec![payload];
    }
    if texts.is_empty() {
        let has_path = |text: &str| text.split_whitespace().any(|token| words::is_path(words::bare(token)));
        let is_place = |(_, after): &(&str, &str)| words::is_path(words::bare(after));
        let said = said.map(|text| words::around(text, "destination").pop().filter(is_place).map_or(text, |cut| cut.0));
        texts.extend(said.filter(|text| !has_path(text)));
    }
    texts.into_iter().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()).collect()
}

/// The things that a request lists, as in "Ann, Bo and Cy", up to any that it says to spare.
pub fn items(request: &str) -> Vec<&str> {
    let parts = request.split([',', ';']).flat_map(|part| part.split(" and ")).flat_map(|part| part.split(". "));
    let wanted = parts
        .flat_map(|part| part.split(" but ").next())
        .filter(|part| words::after_opening(part, words::list("sparing")).is_none());
    wanted.filter(|part| !part.trim().is_empty()).collect()
}

/// The lines that fit `about` best.
pub fn best_lines<'a>(text: &'a str, about: &str) -> Vec<Hit<'a>> {
    let mut hits = search::rank(text, &search::terms(about), Unit::Lines);
    let best = hits.first().map_or(0.0, |hit| hit.score);
    hits.retain(|hit| hit.score >= 0.95 * best);
    hits.truncate(MAX_CHOICES);
    hits
}

/// The line meant by "the last line" or "line 3".
pub fn line_by_position<'a>(text: &'a str, request: &str) -> Option<&'a str> {
    let plain = words::plain(request);
    let tokens: Vec<_> = plain.split(' ').collect();
    let mut filled = text.lines().filter(|line| !line.trim().is_empty());
    tokens.windows(2).find_map(|pair| match pair {
        ["line", number] => text.lines().nth(number.parse::<usize>().ok()?.checked_sub(1)?),
        [word, "line" | "item" | "entry" | "row" | "one"] if words::listed("last", word) => filled.next_back(),
        [word, "line" | "item" | "entry" | "one"] if words::listed("first", word) => filled.next(),
        _ => None,
    })
}
