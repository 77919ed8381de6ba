//! The paths, ids, numbers, versions and names in text that is being cut, and which of them matter most.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

use crate::base::protocol::{Message, Role};
use crate::base::text::tokens;
use crate::knowledge::search::lexicon;

const LONGEST: usize = 160;
// An entity's rank is its source's, plus its kind's, plus some for each doubling of the lines that look like its own.
const FROM_USER: f32 = -100.0;
const FROM_ASSISTANT: f32 = -1.0;
const CODE: f32 = 0.0;
const FULL_NAME: f32 = 2.5;
const NUMBER_OR_NAME: f32 = 3.0;
const PER_DOUBLING: f32 = 0.45;

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let names = r"\p{Lu}[\p{Ll}']+(?:[ -]\p{Lu}[\p{Ll}']+)+\b";
    Regex::new(&format!(r"{names}|[~./#$£€]*[\p{{Latin}}0-9_](?:[\p{{Latin}}0-9_@:/\\.~=?&%+-]|,[0-9]{{3}})*"))
        .expect("a fixed pattern")
});

/// The kind's rank, if a token is an entity.
fn kind(token: &str, opens_sentence: bool) -> Option<f32> {
    let (digits, has_letter) =
        (token.matches(|c: char| c.is_ascii_digit()).count(), token.contains(char::is_alphabetic));
    let has_hump = token.chars().zip(token.chars().skip(1)).any(|(a, b)| a.is_lowercase() && b.is_uppercase());
    let is_path = tokens::is_path(token)
        || token.contains('@')
        || token.matches('/').count() > usize::from(!token.starts_with(['/', '~', '.']));
    let is_host = token.split('.').filter(|part| part.len() > 1).count() > 2;
    let is_time =
        token.contains(':') && token.starts_with(|c: char| c.is_ascii_digit()) && token.matches('.').count() < 3;
    match () {
        () if !(2..=LONGEST).contains(&token.len()) => None,
        () if is_time => Some(NUMBER_OR_NAME),
        () if is_path || is_host || has_hump || token.contains('_') => Some(CODE),
        () if digits > 0 && (has_letter && token.len() > 3 || token.matches(['.', '-']).count() > 1) => Some(CODE),
        () if digits > 1 => Some(NUMBER_OR_NAME),
        () if !token.starts_with(char::is_uppercase) || lexicon::is_stop_word(token) => None,
        () if token.contains([' ', '-']) => Some(FULL_NAME),
        () => (!opens_sentence && token.len() > 2).then_some(NUMBER_OR_NAME),
    }
}

/// A line's entities with their kinds' ranks, and the line with them and all digits blanked.
fn read(line: &str) -> (Vec<(f32, &str)>, String) {
    let (mut found, mut shape, mut done) = (Vec::new(), String::new(), 0);
    for token in TOKEN.find_iter(line) {
        let (before, text) =
            (line[..token.start()].trim_end(), token.as_str().trim_end_matches(['.', ':', '?', '-', '=', '&']));
        let Some(rank) = kind(text, before.is_empty() || before.ends_with(['.', '!', '?', '"', '*', '-', '>'])) else {
            continue;
        };
        // A bare number says little without the word before it.
        let label = before.rsplit(' ').next().filter(|word| {
            (3..20).contains(&word.len()) && word.chars().all(char::is_alphabetic) && !lexicon::is_stop_word(word)
        });
        let start = label
            .filter(|_| !text.contains(char::is_alphabetic))
            .map_or(token.start(), |word| before.len() - word.len());
        found.push((rank, &line[start..token.start() + text.len()]));
        shape += &line[std::mem::replace(&mut done, token.end())..token.start()];
    }
    shape += &line[done..];
    shape.retain(|c| !c.is_ascii_digit());
    (found, shape)
}

/// The entities of some messages, each once and with its rank. The lowest come first, and among equals the latest.
pub fn ranked(messages: &[&Message]) -> Vec<(f32, String)> {
    let text = |message: &Message| {
        let arguments = message.calls.iter().filter_map(|call| call.arguments.as_object()).flat_map(|all| all.values());
        arguments.filter_map(|value| value.as_str()).chain([message.content.as_str()]).collect::<Vec<_>>().join("\n")
    };
    let mut texts = Vec::new();
    for message in messages.iter().rev() {
        let source = match message.role {
            Role::User => FROM_USER,
            Role::Tool => 0.0,
            _ => FROM_ASSISTANT,
        };
        texts.extend([(source, text(message)), (0.0, message.attached.clone())]);
    }
    let lines: Vec<_> =
        texts.iter().flat_map(|(source, text)| text.lines().map(move |line| (source, read(line)))).collect();
    let mut alike: HashMap<&str, f32> = HashMap::new();
    lines.iter().for_each(|(_, (_, shape))| *alike.entry(shape).or_default() += 1.0);
    let mut all = Vec::new();
    for (source, (found, shape)) in &lines {
        let base = **source + PER_DOUBLING * alike[shape.as_str()].log2();
        all.extend(found.iter().map(|(kind, entity)| (base + kind, (*entity).to_owned())));
    }
    sorted(all)
}

/// In order of rank, with each entity at its lowest.
pub fn sorted(mut entities: Vec<(f32, String)>) -> Vec<(f32, String)> {
    entities.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut seen = std::collections::HashSet::new();
    entities.retain(|(_, entity)| seen.insert(entity.clone()));
    entities
}
