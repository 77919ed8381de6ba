//! Finding the files that a request is about.

use std::path::Path;

use crate::extract::Format;
use crate::search::{Term, words};
use crate::tools::Desk;

/// The most that is read in looking for a request's words, and the most of it from one file.
const SCAN_BYTES: u64 = 64_000_000;
const SCAN_FILE_BYTES: u64 = 16_000_000;
/// Each takes a parser. For more there is the library.
const SCAN_DOCUMENTS: usize = 6;
const MAX_GUESSES: usize = 3;
const MAX_NAMED: usize = 40;

/// The files that a text names, in its order: those that exist, and those that do not.
#[derive(Clone, Debug, Default)]
pub struct Named {
    pub files: Vec<String>,
    pub missing: Vec<String>,
}

fn base(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

pub fn named(desk: &Desk, listing: &[String], text: &str) -> Named {
    let (instruction, payload) = words::instruction_and_payload(text);
    // Names in a pasted text are not the user's own, but a short list of files is.
    let is_list = payload.split_whitespace().count() <= 12 && !words::ends_with(instruction, "dictating");
    let text = crate::text::head(if is_list { text } else { instruction }, 4000);
    let lower = text.to_ascii_lowercase();
    let mut found: Vec<(usize, usize, String)> = Vec::new();
    let in_name = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    let is_file = |name: &str| desk.workspace.resolve(name).is_ok_and(|path| path.is_file());
    let tokens = || {
        text.split_whitespace()
            .map(|token| words::bare(token).trim_end_matches("'s"))
            .map(|token| (token.as_ptr().addr() - text.as_ptr().addr(), token))
    };
    for (at, token) in tokens().filter(|(_, token)| !words::listed("common", token) && is_file(token)) {
        found.push((at, token.len(), token.trim_start_matches("./").to_owned()));
    }
    // A name may hold spaces, stand in text without any, lie in a subfolder or differ in case.
    for (name, spelling) in
        listing.iter().map(|name| (name, name.as_str())).chain(listing.iter().map(|name| (name, base(name))))
    {
        let spelling = spelling.to_ascii_lowercase();
        let ends = |at: usize| !lower[at + spelling.len()..].trim_start_matches('.').starts_with(in_name);
        let place =
            lower.match_indices(&spelling).map(|(at, _)| at).find(|at| !lower[..*at].ends_with(in_name) && ends(*at));
        if let Some(at) = place.filter(|_| spelling.contains('.')) {
            let end = at + spelling.len();
            if !found.iter().any(|(start, length, _)| *start <= at && start + length >= end) {
                found.retain(|(start, length, _)| *start < at || start + length > end);
                found.push((at, spelling.len(), name.clone()));
            }
        }
    }
    found.sort();
    let is_taken = |at: usize, token: &str| {
        found.iter().any(|(start, length, _)| *start < at + token.len() && at < start + length)
    };
    let is_outside = |token: &str| {
        (token.starts_with("../") || token.starts_with(['/', '~']) && token[1..].contains('/'))
            && desk.workspace.resolve(token).is_err()
    };
    let absent = tokens().filter(|(at, token)| (words::is_path(token) || is_outside(token)) && !is_taken(*at, token));
    let spaced = |token: &str| {
        words::quoted(text)
            .into_iter()
            .find(|whole| whole.ends_with(token) && whole.split(' ').count() <= 4 && !text.contains('`'))
            .unwrap_or(token)
            .to_owned()
    };
    Named {
        missing: distinct(absent.map(|(_, token)| spaced(token))),
        files: distinct(found.into_iter().map(|(_, _, name)| name)),
    }
}

pub fn distinct(names: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut all = Vec::new();
    for name in names {
        if !all.contains(&name) && all.len() < MAX_NAMED {
            all.push(name);
        }
    }
    all
}

#[derive(Debug, Default)]
pub struct Guess {
    /// The best match, and any nearly as good.
    pub files: Vec<String>,
    /// How many of the terms the best has.
    pub covers: usize,
    /// Whether the request has the best one's name, as "my shopping list" has that of `shopping.txt`.
    pub by_name: bool,
    /// How many files were too big, or too many, to look into.
    pub unread: usize,
}

/// The files that share a request's rarer words. `recent` ones win a close call.
pub fn guess(desk: &Desk, listing: &[String], text: &str, terms: &[Term], recent: &[String]) -> Guess {
    let plain = format!(" {} ", words::plain(text).replace(['-', '_'], " "));
    let is_said = |name: &str| {
        let stem =
            Path::new(name).file_stem().unwrap_or_default().to_string_lossy().to_lowercase().replace(['-', '_'], " ");
        let stem = stem.trim_end_matches('s');
        stem.len() > 2
            && !words::listed("common", stem)
            && ["", "s"].iter().any(|end| plain.contains(&format!(" {stem}{end} ")))
    };
    let (mut room, mut unread, mut documents) = (SCAN_BYTES, 0, 0);
    let mut look = |name: &String| {
        let length = desk.workspace.root().join(name).metadata().map_or(0, |facts| facts.len());
        let is_packed = Format::of(Path::new(name)).is_packed();
        documents += usize::from(is_packed);
        let fits = length <= room.min(SCAN_FILE_BYTES) && (!is_packed || documents <= SCAN_DOCUMENTS);
        let wanted = !terms.is_empty() && !is_media(name);
        unread += usize::from(wanted && !fits);
        let body = if wanted && fits { desk.read(name).unwrap_or_default() } else { String::new() };
        room -= if wanted && fits { length } else { 0 };
        terms.iter().map(|term| if term.is_in(name) { 2.0 } else { f32::from(term.is_in(&body)) }).collect::<Vec<_>>()
    };
    // The instructions for the agent are in its prompt already.
    let weights: Vec<_> = listing.iter().filter(|name| *name != "AGENTS.md").map(|name| (name, look(name))).collect();
    let holders = |index: usize| weights.iter().filter(|(_, each)| each[index] > 0.0).count().max(1);
    let rarity: Vec<_> =
        (0..terms.len()).map(|index| (1.0 + weights.len() as f32 / holders(index) as f32).ln()).collect();
    let unit = (1.0 + weights.len() as f32).ln();
    let score = |(name, each): &(&String, Vec<f32>)| {
        let words: f32 = each.iter().zip(&rarity).map(|(weight, rarity)| weight * rarity).sum();
        words + unit * (1.5 * f32::from(is_said(name)) + 0.6 * f32::from(words > 0.0 && recent.contains(name)))
    };
    let mut ranked: Vec<_> = weights.iter().map(|file| (score(file), file)).filter(|(score, _)| *score > 0.0).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let Some((best, (name, each))) = ranked.first() else { return Guess { unread, ..Guess::default() } };
    let close = ranked.iter().take_while(|(score, _)| *score >= 0.8 * best).take(MAX_GUESSES);
    Guess {
        files: close.map(|(_, (name, _))| (*name).clone()).collect(),
        covers: each.iter().filter(|weight| **weight > 0.0).count(),
        by_name: is_said(name) || each.contains(&2.0),
        unread,
    }
}

fn is_media(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| words::listed("media", extension))
}
