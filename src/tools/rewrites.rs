//! New versions of a line that code can work out, so that a small model need not write them.

use super::edit::places;
use crate::search::words;

/// `- [ ] task` with its box ticked, if the request says that it is done.
pub fn ticked(line: &str, request: &str) -> Option<String> {
    (line.contains("[ ]") && words::says(request, "finished")).then(|| line.replacen("[ ]", "[x]", 1))
}

/// A line such as `Room: Oak` with the one word or number that the request gives in the place of its own.
pub fn with_value(line: &str, request: &str) -> Option<String> {
    let (before, after) = *words::around(request, "new_value").first()?;
    let mut rest = after.split_whitespace();
    let (first, next) = (rest.next()?, rest.next().map(words::bare));
    let (key, value) = line.split_at(line.find([':', '='])? + 1);
    let (old, new) = (words::bare(value), first.trim_end_matches(['.', ',']));
    let both = |test: fn(&str) -> bool| test(old) && test(new);
    let is_like = both(|word| word.parse::<u64>().is_ok())
        || both(|word| ["true", "false"].contains(&word))
        || both(|word| word.starts_with(char::is_uppercase) && word.chars().all(char::is_alphabetic));
    let is_alone = new != first || next.is_none_or(|word| words::listed("place", word));
    let is_of_key = ["renaming", "swapping", "key"].iter().any(|list| words::says(before, list));
    (is_alone && is_like && !is_of_key).then(|| format!("{key}{}", value.replacen(old, new, 1)))
}

/// The line that an error blames, with a misspelled name corrected or with the mark that it lacks at its end.
pub fn mended(text: &str, line: &str, error: &str) -> Option<String> {
    let marks = [("'(' was never closed", ')'), ("'[' was never closed", ']'), ("expected ':'", ':')];
    if let Some((_, mark)) = marks.iter().find(|(message, _)| error.contains(message)) {
        return (!line.contains('#') && !line.ends_with([',', '(', '['])).then(|| format!("{line}{mark}"));
    }
    let is_in_name = |c: char| c.is_alphanumeric() || c == '_';
    let unknown = error.split_once(" is not defined")?.0.trim_end_matches('\'').rsplit(|c| !is_in_name(c)).next()?;
    // Those that are assigned to or called.
    let names = text.split(['=', '(']).filter_map(|before| before.trim_end().rsplit(|c| !is_in_name(c)).next());
    let name = crate::text::closest(unknown, names.filter(|name| *name != unknown))?;
    let at = *places(line, unknown, true).last()?;
    Some(format!("{}{name}{}", &line[..at], &line[at + unknown.len()..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_replaced_only_by_one_of_its_kind() {
        assert_eq!(with_value(r#""debug": true,"#, "set debug to false in a.json").unwrap(), r#""debug": false,"#);
        assert_eq!(with_value("Room: Oak", "change that to Elm.").unwrap(), "Room: Elm");
        for (line, request) in
            [("wait = 30s", "set wait to 90"), ("Host: Bo", "change it to Ann Rey"), ("A: B", "rename A to C")]
        {
            assert_eq!(with_value(line, request), None);
        }
    }

    #[test]
    fn a_slip_that_the_error_names_is_mended() {
        let error = "NameError: name 'sise' is not defined";
        assert_eq!(mended("size = 1\nprint(sise)", "print(sise)", error).unwrap(), "print(size)");
        assert_eq!(mended("other = 1\nprint(sise)", "print(sise)", error), None);
        assert_eq!(mended("", "if x", "SyntaxError: expected ':'").unwrap(), "if x:");
    }
}
