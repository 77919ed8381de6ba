//! What the sentences of a user's message do: ask, order, or tell.

use std::sync::LazyLock;

use regex::Regex;

use super::words::{self, after_opening, list, opens_with};
use crate::text::{head, is_cjk, tail};

/// A longer message is taken to be pasted text, of which only the ends can be the user's own words.
const OWN_WORDS_BYTES: usize = 2000;
const LONGEST_INSTRUCTION: usize = 300;

/// The sentences and lines of a text, without list marks.
pub fn sentences(text: &str) -> Vec<&str> {
    let (mut all, mut start) = (Vec::new(), 0);
    for (at, c) in text.char_indices() {
        let end = at + c.len_utf8();
        let is_title = || words::listed("titles", text[start..at].rsplit(char::is_whitespace).next().unwrap_or(""));
        if "\n。！？".contains(c) || ".!?".contains(c) && text[end..].starts_with(char::is_whitespace) && !is_title()
        {
            all.push(&text[std::mem::replace(&mut start, end)..end]);
        }
    }
    all.push(&text[start..]);
    let trimmed = all.into_iter().map(|sentence| sentence.trim().trim_start_matches(['-', '*', '•']).trim_start());
    trimmed.filter(|sentence| sentence.contains(char::is_alphabetic)).collect()
}

pub fn asks(sentence: &str) -> bool {
    sentence.trim_end().ends_with(['?', '？', '吗', '呢'])
        || opens_with(sentence, list("question"))
        || sentence.contains("什么")
        || sentence.contains('哪')
}

/// Whether a sentence neither asks nor orders.
pub fn tells(sentence: &str) -> bool {
    let is_order = ["asking", "ordering"].iter().any(|name| opens_with(sentence, list(name)))
        || ["polite", "wanting", "forbidding"].iter().any(|name| after_opening(&gist(sentence), list(name)).is_some())
        || sentence.starts_with(['请', '帮']);
    !asks(sentence) && !is_order && sentence.len() <= OWN_WORDS_BYTES / 4
}

/// A sentence, made plain, without the words that only lead in to it.
fn gist(sentence: &str) -> String {
    let mut text = words::plain(sentence);
    while let Some(rest) = after_opening(&text, list("aside")) {
        text = rest;
    }
    text
}

/// Whether a sentence is shaped like a plain statement of fact.
fn states(sentence: &str) -> bool {
    let text = gist(sentence);
    let tokens: Vec<_> = text.split(' ').collect();
    let opens = |name| after_opening(&text, list(name)).is_some();
    let has_subject = opens("subject")
        || tokens[0].ends_with("'s")
        || tokens.get(1).is_some_and(|word| words::listed("stating", word));
    let is_shaped = opens("speaker")
        || opens("setting") && tokens.iter().take(5).any(|word| words::listed("speaker", word))
        || has_subject && words::says(&text, "stating");
    let is_plan = words::says(&text, "intending") && text.starts_with("i want to") && !asks(sentence);
    (is_shaped && tokens.len() > 2 || text.starts_with('我')) && tells(sentence) || is_plan
}

/// Whether a sentence has for its subject something that was named before.
pub fn points_back(sentence: &str) -> bool {
    after_opening(&gist(sentence), list("pronoun")).is_some()
}

/// What follows "my", "our" or "the" at the start of a statement, up to its verb.
pub fn subject(sentence: &str) -> String {
    let text = gist(sentence);
    let mut tokens = text.split(' ');
    let is_owned = tokens.next().is_some_and(|first| ["my", "our", "the"].contains(&first));
    tokens.take_while(|word| is_owned && !words::listed("stating", word)).collect::<Vec<_>>().join(" ")
}

/// Whether a message asks for a fact about the user, and not for advice.
pub fn asks_own(text: &str) -> bool {
    asks(text)
        && words::says(text, "own")
        && !words::says(&words::substance(text), "advising")
        && words::instruction_and_payload(text).1.is_empty()
}

/// Whether a message is a question that names nothing of the user's, and nothing at hand.
pub fn asks_in_general(text: &str) -> bool {
    opens_with(text, list("question")) && !words::says(text, "own") && !words::says(text, "at_hand")
}

/// The parts of a sentence that each have the speaker for a subject.
fn clauses(sentence: &str) -> Vec<&str> {
    static JOINTS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:[,;:]\s+(?:and\s+|but\s+)?|\s+(?:and|but)\s+)((?:I|[Mm]y|[Ww]e|[Oo]ur)\b)|[，；](我)")
            .expect("a fixed pattern")
    });
    let (mut all, mut start) = (Vec::new(), 0);
    for joint in JOINTS.captures_iter(sentence) {
        let (Some(whole), Some(next)) = (joint.get(0), joint.get(1).or(joint.get(2))) else { continue };
        let (before, after) =
            (&sentence[start..whole.start()], sentence[next.start()..].split([',', ';']).next().unwrap_or(""));
        // "My wife and I…" and "I like my tea and my books" are each one clause.
        let has_verb = !next.as_str().to_lowercase().starts_with(['m', 'o']) || words::says(after, "stating");
        if (before.split(' ').count() > 2 || before.contains(is_cjk)) && has_verb {
            all.push(before);
            start = next.start();
        }
    }
    all.push(&sentence[start..]);
    all
}

/// What a message tells, in its own words.
#[derive(Debug, Default, PartialEq)]
pub struct Told<'a> {
    pub facts: Vec<&'a str>,
    /// Whether it asks for them to be remembered.
    pub explicit: bool,
    /// Whether it does nothing else.
    pub only: bool,
}

/// What follows "remember that" or the like in a sentence that is such an order.
fn to_remember(sentence: &str) -> Option<&str> {
    static ORDER: LazyLock<Regex> = LazyLock::new(|| {
        let lead = r"(?:(?:please|and|also|ok|okay|oh|hey|hi|now|just|always|hestia|by the way|(?:can|could|will|would) you|i (?:want|need) you to|i'd like you to)[ ,]+)*";
        let verb = "remember|keep in mind|bear in mind|do not forget|don['’]?t forget|memori[sz]e|note that|for future reference";
        let object =
            "(?: (?:that|this|these|the following)(?: facts?| things)?(?: about me)?(?: for (?:later|me|next time))?)?";
        Regex::new(&format!(r"(?i)^(?:{lead}(?:{verb}){object}(?:[ ,:.!?]+|$)|(?:请你?|帮我)*记住[：:，,]?)(?<after>.*)|^(?<before>.+)[,;] (?:so )?(?:please )?remember (?:that|this|it)\W*$"))
            .expect("a fixed pattern")
    });
    let lower = sentence.to_lowercase();
    let found = ["rem", "mind", "forget", "memori", "note", "future", "记住"]
        .iter()
        .any(|hint| lower.contains(hint))
        .then(|| ORDER.captures(sentence))??;
    let rest = found.name("after").or(found.name("before"))?.as_str();
    // "Remember what I said?" asks.
    let is_question = after_opening(rest, list("question")).is_some() && !lower.contains("remember that");
    (!is_question).then(|| rest.trim_end_matches('?'))
}

/// Whether a sentence only sets the scene for what it then orders or asks, as "In a.txt, change the date" does.
pub fn leads_to_order(sentence: &str) -> bool {
    sentence.split([',', ';']).skip(1).any(|part| !tells(part))
}

pub fn told(text: &str) -> Told<'_> {
    let explicit = sentences(head(text, OWN_WORDS_BYTES)).into_iter().any(|sentence| to_remember(sentence).is_some());
    let (instruction, payload) = words::instruction_and_payload(text);
    let is_own = explicit
        || text.len() <= OWN_WORDS_BYTES
            && (payload.is_empty()
                || words::says(instruction, "introducing")
                || sentences(instruction).into_iter().all(states));
    let own = if is_own { text } else { head(instruction, OWN_WORDS_BYTES) };
    let mut told = Told { facts: Vec::new(), explicit, only: is_own };
    for sentence in sentences(own) {
        let ordered = to_remember(sentence);
        let is_wanted = |clause: &&str| {
            ordered.is_some() || states(clause) || explicit && tells(clause) && !words::says(clause, "introducing")
        };
        let facts: Vec<_> = clauses(ordered.unwrap_or(sentence)).into_iter().filter(is_wanted).collect();
        let is_question = ordered.is_none() && asks(sentence);
        let goes_on_to_order = ordered.is_none() && leads_to_order(sentence);
        let is_greeting = gist(sentence).is_empty() || words::says(sentence, "introducing");
        told.only &= !is_question && !goes_on_to_order && (!facts.is_empty() || is_greeting);
        told.facts.extend(facts.into_iter().filter(|fact| !is_question && fact.contains(char::is_alphanumeric)));
    }
    told.only &= !told.facts.is_empty();
    told
}

/// The sentences at the ends of a message that pass a test.
fn own_sentences(text: &str, test: impl Fn(&str) -> bool) -> Vec<&str> {
    let start = head(text, OWN_WORDS_BYTES / 2);
    let (mut all, is_whole) =
        (sentences(if text.len() > OWN_WORDS_BYTES { start } else { text }), text.len() <= OWN_WORDS_BYTES);
    if !is_whole {
        all.pop();
        all.extend(sentences(tail(text, OWN_WORDS_BYTES / 4)).into_iter().skip(1));
    }
    all.retain(|sentence| sentence.len() <= LONGEST_INSTRUCTION && test(sentence));
    all
}

/// The sentences of a message that tell something, without any in a text that it hands over to be worked on.
pub fn told_sentences(text: &str) -> Vec<&str> {
    let (instruction, _) = words::instruction_and_payload(text);
    let is_own = sentences(instruction).last().is_none_or(|last| tells(last));
    own_sentences(if is_own { text } else { instruction }, |sentence| tells(sentence) && sentence.len() > 10)
}

/// The sentences that say how to behave from here on.
pub fn instructions(text: &str) -> Vec<&str> {
    own_sentences(text, |sentence| {
        // After a question, "answer in French" is meant for that one.
        let sets_manner = sentence.len() + 20 > text.len() && opens_with(sentence, list("manner"));
        let is_cued = sets_manner
            || words::says(sentence, "standing") && !words::plain(sentence).contains("never mind")
            || ["以后", "始终", "每次回答", "从现在"].iter().any(|cue| sentence.contains(cue));
        let rest = to_remember(sentence).unwrap_or(sentence);
        // "Always" in "the bus is always late" orders nothing.
        let is_order = !words::says(rest, "frequency")
            || rest.split([':', ',', ';']).any(|part| opens_with(part, list("frequency")))
            || words::says(rest, "addressing");
        is_cued
            && is_order
            && (!asks(sentence) || words::says(sentence, "polite"))
            && (!states(rest) || words::says(rest, "addressing"))
    })
}

/// The sentences that record a decision.
pub fn decisions(text: &str) -> Vec<&str> {
    own_sentences(text, |sentence| words::says(sentence, "deciding") && !asks(sentence))
}
