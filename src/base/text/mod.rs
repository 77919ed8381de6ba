//! Text helpers.

mod json;
mod sentences;
pub mod tokens;

use anyhow::{Result, bail};
use compact_enc_det::{DetectHints, detect_encoding};
use encoding_rs::Encoding;

pub use json::{format_json, python_json};
pub use sentences::{is_question, sentence_ranges, sentences};

const DETECTOR_LEAD: usize = 64;

/// Decodes a file's bytes. Fails on binary data.
pub fn decode(bytes: &[u8]) -> Result<(String, &'static Encoding)> {
    let plain = Encoding::ascii_valid_up_to(bytes);
    // UTF-8 is believed even if it is cut short.
    let is_other = str::from_utf8(bytes).is_err_and(|at| at.error_len().is_some() || at.valid_up_to() == plain);
    let guess = is_other.then(|| {
        // The detector looks at only so much, and ASCII tells it nothing. It has two names that the Encoding Standard lacks.
        let name = detect_encoding(&bytes[plain.saturating_sub(DETECTOR_LEAD)..], DetectHints::default()).mime_name;
        Encoding::for_label(name.replace("CP932", "ms932").replace("-CP950", "").as_bytes())
    });
    let (text, encoding, _) =
        guess.flatten().filter(|own| own.is_ascii_compatible()).unwrap_or(encoding_rs::UTF_8).decode(bytes);
    let odd = |c: &char| (c.is_control() && !c.is_whitespace() && *c != '\x1b') || *c == '\u{fffd}';
    if bytes.starts_with(b"%PDF-") || text.chars().filter(odd).count() > 1 + text.len() / 50 {
        bail!("it holds binary data, not text");
    }
    Ok((text.into_owned(), encoding))
}

/// The text of one of Hestia's own files, which is UTF-8 unless a byte order mark says otherwise.
pub fn decode_own(bytes: &[u8]) -> Result<String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    anyhow::ensure!(!is_malformed, "it is not valid {}; save it as UTF-8", encoding.name());
    Ok(text.into_owned())
}

/// The longest start of `text` that is at most `bytes` long and splits no character.
pub fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// The longest end of `text` that is at most `bytes` long and splits no character.
pub fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

/// `text` on one line of at most `chars` characters, with an ellipsis if it was cut.
pub fn one_line(text: &str, chars: usize) -> String {
    let flat = text.split_whitespace().take(chars + 1).collect::<Vec<_>>().join(" ");
    if flat.chars().count() <= chars {
        return flat;
    }
    flat.chars().take(chars.saturating_sub(1)).chain(['…']).collect()
}

/// `text` with everything that could command a terminal or reorder a line made visible.
pub fn printable(text: &str) -> String {
    let shown = |c: char| match c {
        '\n' | '\t' => c,
        '\0'..='\x1f' => char::from_u32(0x2400 + c as u32).unwrap_or('\u{fffd}'),
        '\x7f'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => '\u{fffd}',
        _ => c,
    };
    text.replace("\r\n", "\n").chars().map(shown).collect()
}

/// As a block of Markdown. Its fence is longer than any in the text, and so cannot be closed by that.
pub fn fenced(text: &str) -> String {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    format!("{fence}\n{text}\n{fence}")
}

/// Past `seconds` it is coarser.
pub fn line_diff<'a>(before: &'a str, after: &'a str, seconds: u64) -> similar::TextDiff<'a, 'a, str> {
    similar::TextDiff::configure().timeout(std::time::Duration::from_secs(seconds)).diff_lines(before, after)
}

/// The stretches in which two texts differ: each line with its number and one of `+`, `-` and a space.
pub fn hunks(before: &str, after: &str) -> Vec<Vec<(usize, char, String)>> {
    let diff = line_diff(before, after, 2);
    let line = |change: similar::Change<&str>| {
        let (number, sign) = (change.new_index().or(change.old_index()).unwrap_or(0) + 1, change.tag().to_string());
        (number, sign.chars().next().unwrap_or(' '), printable(change.value()).trim_end_matches('\n').to_owned())
    };
    let hunk = |group: &Vec<_>| group.iter().flat_map(|operation| diff.iter_changes(operation)).map(line).collect();
    diff.grouped_ops(2).iter().map(hunk).collect()
}

/// A size such as `1.1 GB`.
pub fn size(bytes: u64) -> String {
    match bytes {
        0..1_000 => format!("{bytes} bytes"),
        1_000..1_000_000 => format!("{:.0} kB", bytes as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.0} MB", bytes as f64 / 1e6),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}

/// Such as `1 line` or `3 lines`.
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// The first `most` items, and then one such as `and 3 more` if any are left.
pub fn first_few<'a>(items: impl ExactSizeIterator<Item = &'a String>, most: usize) -> Vec<String> {
    let rest = (items.len() > most).then(|| format!("and {} more", items.len() - most));
    items.take(most).cloned().chain(rest).collect()
}

/// A number without the noise of binary fractions.
pub fn number(value: f64) -> String {
    let digits = value.abs().log10().floor().clamp(-20.0, 11.0) as i32;
    let text = format!("{:.*}", (12 - digits) as usize, value + 0.0);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// Whether a character is of a script that has no spaces between words, or whose words take endings freely.
pub fn is_cjk(c: char) -> bool {
    c.is_alphanumeric() && matches!(c, '\u{2e80}'..='\u{d7ff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{3ffff}')
}

/// The local date of a stored time.
pub fn day(stamp: &str) -> Option<jiff::civil::Date> {
    Some(stamp.parse::<jiff::Timestamp>().ok()?.to_zoned_datetime(jiff::tz::TimeZone::system()).date())
}

/// A time as it is stored. Such texts sort as their times do.
pub fn stamp(time: jiff::Timestamp) -> String {
    format!("{time:.3}")
}

/// The candidate that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |other: &str| strsim::normalized_damerau_levenshtein(&word.to_lowercase(), &other.to_lowercase());
    let scored = candidates.into_iter().map(|other| (likeness(other), other));
    scored.filter(|(score, _)| *score >= 0.7).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, other)| other)
}

/// `n` random letters and digits.
pub fn random_id(n: usize) -> String {
    const ALPHABET: &[u8] = b"abcdefghjkmnpqrstuvwxyz23456789";
    (0..n).map(|_| char::from(ALPHABET[fastrand::usize(..ALPHABET.len())])).collect()
}

/// `bytes` of the system's randomness, in hexadecimal. Unlike an id, it cannot be guessed.
pub fn random_secret(bytes: usize) -> Result<String> {
    let mut secret = vec![0; bytes];
    getrandom::fill(&mut secret).map_err(|error| anyhow::anyhow!("The system gave no random bytes: {error}"))?;
    Ok(hex::encode(secret))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cutting_at_any_byte_keeps_whole_characters() {
        let text = "a🦙漢b";
        for limit in 0..=text.len() + 1 {
            assert!(text.starts_with(head(text, limit)) && head(text, limit).len() <= limit);
            assert!(text.ends_with(tail(text, limit)) && tail(text, limit).len() <= limit);
        }
    }

    #[test]
    fn files_from_other_systems_decode_and_binaries_do_not() {
        let utf16: Vec<u8> = "\u{feff}café".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(decode(&utf16).unwrap().0, "café");
        assert_eq!(decode(b"\xef\xbb\xbfcaf\xc3\xa9").unwrap().0, "café");
        assert_eq!(decode(b"le caf\xe9 est ferm\xe9").unwrap().0, "le café est fermé");
        assert_eq!(decode(b"one\0two").unwrap().0, "one\0two");
        assert!(decode(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01").is_err());
    }

    #[test]
    fn a_few_signs_are_enough_wherever_they_stand() {
        use encoding_rs::{BIG5, GBK, SHIFT_JIS, UTF_8, WINDOWS_1250, WINDOWS_1251, WINDOWS_1252};
        for (text, encoding) in [
            ("Fare,£3.20\nTea,£1.90\n", WINDOWS_1252),
            ("It’s 20°C, and 5 µg", WINDOWS_1252),
            ("miasto;liczba\nŁódź;3\nGdańsk;5\nBiałystok;2\n", WINDOWS_1250),
            ("имя,город\nИван,Москва\n", WINDOWS_1251),
            ("名称,数量\n苹果,3\n", GBK),
            ("名稱,數量\n蘋果,3\n香蕉,4\n", BIG5),
            ("名前,年齢\n佐藤,30\n①②は来週の予定です\n", SHIFT_JIS),
            ("a,Süd\0,1\n", UTF_8),
        ] {
            for text in [text.to_owned(), "plain line\n".repeat(100_000) + text] {
                assert!(decode(&encoding.encode(&text).0).unwrap().0 == text, "{}", tail(&text, 30));
            }
        }
        let log = "Genève is up\nMünchen is up\nZürich".as_bytes();
        assert!(decode(&log[..log.len() - 5]).unwrap().0.starts_with("Genève"));
    }

    #[test]
    fn escape_sequences_are_shown_not_obeyed() {
        assert_eq!(printable("a\x1b[2Jb\rc\r\n\u{202e}"), "a␛[2Jb␍c\n\u{fffd}");
    }

    #[test]
    fn numbers_print_as_people_write_them() {
        let shown = [0.1 + 0.2, 1200.0, -0.0, 1e-7, 123456789012345.0].map(number);
        assert_eq!(shown, ["0.3", "1200", "0", "0.0000001", "123456789012345"]);
    }
}
