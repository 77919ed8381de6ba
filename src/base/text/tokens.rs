//! The shapes in a text: words, quotations, web addresses and file names.

use std::sync::LazyLock;

use regex::Regex;

/// The endings by which a name is taken for a file's, where no such file exists.
const EXTENSIONS: &str = "txt md csv tsv json jsonl toml yaml yml ini cfg conf env log xml html css py rs js ts sh rb pl go c h \
    cpp java sql tex rst org pdf doc docx xls xlsx pptx epub ipynb bak tmp old out dat png jpg svg zip";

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

/// Whether `word` stands in `text` with no letter or digit beside it.
pub fn has_word(text: &str, word: &str) -> bool {
    let (text, word) = (text.to_lowercase(), word.to_lowercase());
    let joins = |c: char| c.is_alphanumeric() && !super::is_cjk(c);
    text.match_indices(&word).any(|(at, _)| {
        !(word.starts_with(joins) && text[..at].ends_with(joins)
            || word.ends_with(joins) && text[at + word.len()..].starts_with(joins))
    })
}

/// The passages in quotation marks. An apostrophe opens none.
pub fn quoted(text: &str) -> Vec<&str> {
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""([^"]+)"|“([^”]+)”|`([^`]+)`|\B['‘]((?:[^'’]|\b['’]\b)+)['’]\B"#).expect("a fixed pattern")
    });
    QUOTED.captures_iter(text).map(|found| found.extract::<1>().1[0]).collect()
}

/// The web addresses in a text, without the punctuation after them.
pub fn addresses(text: &str) -> Vec<&str> {
    static ADDRESS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"https?://[^\s<>"`，。]+"#).expect("a fixed pattern"));
    let ends = |address: &str, c: char| ".,;:!?'".contains(c) || c == ')' && !address.contains('(');
    ADDRESS.find_iter(text).map(|found| found.as_str().trim_end_matches(|c| ends(found.as_str(), c))).collect()
}

/// The numbers in a text, as they are written.
pub fn figures(text: &str) -> impl Iterator<Item = &str> {
    static FIGURES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[0-9]+([.,][0-9]+)*").expect("a fixed pattern"));
    FIGURES.find_iter(text).map(|found| found.as_str())
}

/// Whether a bare token is written like a file's name.
pub fn is_path(token: &str) -> bool {
    let Some((stem, extension)) = token.rsplit_once('.') else { return false };
    !token.contains("://")
        && !token.contains('@')
        && (!stem.is_empty() || extension.len() > 2)
        && EXTENSIONS.split(' ').any(|known| known.eq_ignore_ascii_case(extension))
}
