//! Spreadsheets. A number keeps all its digits, and takes from its format only what changes its meaning.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use calamine::{Data, Reader, Sheets};
use regex::Regex;

use super::Document;
use super::package::{Archive, LOCKED};
use super::plain::rows;
use crate::base::text;

const DAY_SECONDS: f64 = 86_400.0;

/// Hours and minutes, and seconds if there are any.
fn clock(seconds: f64) -> String {
    let (sign, all) = (if seconds < 0.0 { "-" } else { "" }, seconds.abs().round() as u64);
    let rest = if all.is_multiple_of(60) { String::new() } else { format!(":{:02}", all % 60) };
    format!("{sign}{:02}:{:02}{rest}", all / 3600, all / 60 % 60)
}

/// With a percent sign, a currency, a unit, or the zeros and dashes of a code.
fn number(value: f64, format: &str) -> String {
    static PIECE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i)"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].|General|E[+-]|(.)"#)
            .expect("a fixed pattern")
    });
    // Whether each piece is a place for digits, and its text.
    let pieces = PIECE.captures_iter(format).filter_map(|found| match found.get(4) {
        Some(own) => Some(("0#?,.%;@".contains(own.as_str()), own.as_str())),
        None => Some((false, found.iter().skip(1).flatten().next()?.as_str())),
    });
    let pieces: Vec<_> = pieces.take_while(|piece| *piece != (true, ";")).collect();
    let (mut places, mut literal) = (String::new(), String::new());
    pieces.iter().for_each(|(is_place, text)| *if *is_place { &mut places } else { &mut literal } += text);
    let plain = text::number(value);
    if places.contains('%') {
        return format!("{}%", text::number(100.0 * value));
    }
    if places.len() > 1
        && places.bytes().all(|place| place == b'0')
        && plain.len() <= places.len()
        && plain.parse::<u64>().is_ok()
    {
        let mut digits = format!("{plain:0>width$}", width = places.len()).into_bytes().into_iter().map(char::from);
        return pieces
            .iter()
            .map(|(is_place, text)| if *is_place { digits.next().into_iter().collect() } else { text.to_string() })
            .collect();
    }
    // A comma at the end shows thousands, which its unit then names.
    match literal.trim_matches([' ', '(', ')', '/', '+', '-']) {
        unit if unit.is_empty() || places.ends_with(',') => plain,
        unit if unit.chars().all(char::is_alphabetic) || pieces.first().is_some_and(|first| first.0) => {
            format!("{plain} {unit}")
        }
        unit => format!("{unit}{plain}"),
    }
}

fn shown(cell: &Data, format: &str) -> String {
    match cell {
        Data::Float(value) => number(*value, format),
        Data::DateTime(time) if time.is_duration() || time.as_f64() < 1.0 => clock(time.as_f64() * DAY_SECONDS),
        Data::DateTime(time) if let Some(time) = time.as_datetime() => {
            time.to_string().trim_end_matches(" 00:00:00").to_owned()
        }
        Data::DurationIso(span) if let Ok(span) = span.parse::<jiff::SignedDuration>() => clock(span.as_secs_f64()),
        other => other.to_string(),
    }
    .replace(['\n', '\r'], " ")
    .replace('|', "¦")
}

pub fn read(path: &Path) -> Result<Document> {
    let fault = |error: calamine::Error| match error.to_string() {
        cause if cause.to_lowercase().contains("password") => anyhow!(LOCKED),
        cause => anyhow!("it is damaged: {cause}"),
    };
    let is_old = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("xls"));
    (!is_old).then(|| Archive::open(path)).transpose()?;
    let (mut book, mut sections) = (calamine::open_workbook_auto(path).map_err(fault)?, Vec::new());
    for name in book.sheet_names() {
        let range = book.worksheet_range(&name).map_err(fault)?;
        let styles = if let Sheets::Xlsx(book) = &mut book { book.worksheet_style(&name).ok() } else { None };
        let format = |place| Some(styles.as_ref()?.get(place)?.number_format.as_ref()?.format_code.as_str());
        let (top, left) = range.start().unwrap_or_default();
        let line = |(cells, row): (&[Data], u32)| {
            let cells =
                cells.iter().zip(left..).map(|(cell, column)| shown(cell, format((row, column)).unwrap_or_default()));
            cells.collect::<Vec<_>>().join(" | ").trim_end_matches([' ', '|']).to_owned()
        };
        let lines: Vec<_> = range.rows().zip(top..).map(line).filter(|line| !line.is_empty()).collect();
        sections.push(rows(&name, lines.join("\n")));
    }
    Ok(Document::of(sections))
}
