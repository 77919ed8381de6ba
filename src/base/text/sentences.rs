//! Where sentences end.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

/// A full stop after these ends no sentence.
const ABBREVIATIONS: [&str; 15] =
    ["mr", "mrs", "ms", "dr", "prof", "st", "e.g", "i.e", "vs", "al", "fig", "eq", "cf", "sec", "inc"];

/// The sentences and lines of a text. Together they are all of it.
pub fn sentence_ranges(text: &str) -> Vec<Range<usize>> {
    // Closing marks and a footnote's number belong to the sentence before them.
    static END: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"[.!?]+(?:["'”’)\]]|\[[0-9]{1,3}\])*\s+|[。！？]+[”’」』）]*\s*|\n\s*"#).expect("a fixed pattern")
    });
    let (mut all, mut start) = (Vec::new(), 0);
    for end in END.find_iter(text) {
        let (before, after) = (&text[start..end.start()], &text[end.end()..]);
        let word = super::tail(before, 8).rsplit([' ', '(', '~']).next().unwrap_or_default();
        let is_short = word.len() == 1 && word.starts_with(char::is_uppercase)
            || ABBREVIATIONS.iter().any(|known| known.eq_ignore_ascii_case(word))
            || word == "No" && after.starts_with(char::is_numeric);
        // Whoever has begun this sentence with a capital would begin the next with one.
        let goes_on = is_short || before.starts_with(char::is_uppercase) && after.starts_with(char::is_lowercase);
        if !(goes_on && end.as_str() == ". ") {
            all.push(std::mem::replace(&mut start, end.end())..end.end());
        }
    }
    all.extend((start < text.len()).then_some(start..text.len()));
    all
}

/// Those that have words, without list marks.
pub fn sentences(text: &str) -> Vec<&str> {
    let trimmed = |range: Range<usize>| text[range].trim().trim_start_matches(['-', '*', '•']).trim_start();
    sentence_ranges(text).into_iter().map(trimmed).filter(|sentence| sentence.contains(char::is_alphabetic)).collect()
}

pub fn is_question(sentence: &str) -> bool {
    sentence.trim_end().ends_with(['?', '？'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sentence_ends_at_its_mark_and_not_at_an_abbreviation() {
        let text = "Dr. Varga met J. Roy (see Fig. 2).[3] It took approx. five days! 好的。再见？\n- one. two";
        let wanted =
            ["Dr. Varga met J. Roy (see Fig. 2).[3]", "It took approx. five days!", "好的。", "再见？", "one.", "two"];
        assert_eq!(sentences(text), wanted);
        assert_eq!(sentence_ranges(text).into_iter().map(|range| &text[range]).collect::<String>(), text);
    }
}
