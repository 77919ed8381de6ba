//! The days that a question means, in English and Chinese.

use std::sync::LazyLock;

use jiff::ToSpan;
use jiff::civil::{Date, Weekday};
use regex::{Captures, Regex};

const MONTHS: &str = "january|february|march|april|may|june|july|august|september|october|november|december";
const WEEKDAYS: &str = "monday|tuesday|wednesday|thursday|friday|saturday|sunday";
const NUMBERS: &str = "one|two|three|four|five|six|seven|eight|nine|ten";
const CHINESE: &str = "一|二|三|四|五|六|七|八|九|十";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    pub first: Date,
    pub last: Date,
    /// Whether it is reckoned from today. A date that is spelled out may be when a thing happened, not when it was said.
    pub relative: bool,
}

type Reader = fn(&Captures, Date) -> Option<(Date, Date)>;

/// The place of `word` in a list, from one.
fn place(list: &str, word: &str) -> Option<i8> {
    (1..).zip(list.split('|')).find(|(_, item)| item.eq_ignore_ascii_case(word)).map(|(place, _)| place)
}

fn number(word: &str) -> Option<i16> {
    match word.to_lowercase().as_str() {
        "a" => Some(1),
        "两" => Some(2),
        "日" | "天" => Some(7),
        word => {
            word.parse().ok().or([NUMBERS, CHINESE, MONTHS].iter().find_map(|list| place(list, word)).map(i16::from))
        }
    }
}

/// The whole day, week, month or year that lies `count` of them before today's.
fn back(today: Date, count: i16, unit: &str) -> Option<(Date, Date)> {
    let count = i32::from(count);
    Some(match unit.to_lowercase().as_str() {
        "day" | "night" | "天" => today.checked_sub(count.days()).ok().map(|day| (day, day))?,
        "month" | "月" => {
            today.checked_sub(count.months()).ok().map(|day| (day.first_of_month(), day.last_of_month()))?
        }
        "year" | "年" => today.checked_sub(count.years()).ok().map(|day| (day.first_of_year(), day.last_of_year()))?,
        _ => {
            let monday =
                today.checked_sub((7 * count + i32::from(today.weekday().to_monday_zero_offset())).days()).ok()?;
            (monday, monday.checked_add(6.days()).ok()?)
        }
    })
}

/// A day or a month from the groups `y`, `m` and `d`. With no year, it is the latest such.
fn spelled(found: &Captures, today: Date) -> Option<(Date, Date)> {
    let part = |name| found.name(name).and_then(|part| number(part.as_str()));
    let in_year = |year| Date::new(year, part("m")? as i8, part("d").unwrap_or(1) as i8).ok();
    let day = match part("y") {
        Some(year) => in_year(year)?,
        None => in_year(today.year()).filter(|day| *day <= today).or_else(|| in_year(today.year() - 1))?,
    };
    Some((day, if part("d").is_some() { day } else { day.last_of_month() }))
}

/// Tried in order. Each has whether it is relative.
static FORMS: LazyLock<Vec<(Regex, bool, Reader)>> = LazyLock::new(|| {
    let (day, month, year) = (r"(?<d>\d\d?)(?:st|nd|rd|th)?", format!("(?<m>{MONTHS})"), r"(?<y>\d{4})");
    let unit = "(day|week|month|year)";
    let forms: [(String, bool, Reader); 16] = [
        (r"(?<y>\d{4})-(?<m>\d\d)-(?<d>\d\d)".into(), false, spelled),
        (r"(?:(?<y>\d{4})年)?(?<m>\d\d?)月(?:(?<d>\d\d?)[日号])?".into(), false, spelled),
        (format!(r"\b{day} (?:of )?{month}\b(?:,? ?{year})?"), false, spelled),
        (format!(r"\b{month} {day}\b(?:,? ?{year})?"), false, spelled),
        (format!(r"\b{month},? (?:of )?{year}"), false, spelled),
        (format!(r"\b(?:in|during|last) {month}\b"), false, spelled),
        (r"\b(?:the )?day before yesterday\b|前天".into(), true, |_, today| back(today, 2, "day")),
        (r"\byesterday\b|\blast night\b|昨[天晚日]".into(), true, |_, today| back(today, 1, "day")),
        (r"\btoday\b|\bthis morning\b|今天".into(), true, |_, today| back(today, 0, "day")),
        (format!(r"\b(?:last|on) ({WEEKDAYS})\b"), true, |found, today| {
            let weekday = Weekday::from_monday_one_offset(place(WEEKDAYS, &found[1])?).ok()?;
            today.nth_weekday(-1, weekday).ok().map(|day| (day, day))
        }),
        ("(上*)(?:这|本)?个?(?:周|星期|礼拜)([一二三四五六日天])".into(), true, |found, today| {
            let (monday, _) = back(today, found[1].chars().count().min(9) as i16, "week")?;
            let day = monday.checked_add((number(&found[2])? - 1).days()).ok()?;
            back(day, if day > today { 7 } else { 0 }, "day")
        }),
        (format!(r"\b(?:last|past) (\d{{1,3}}|{NUMBERS}) {unit}s\b"), true, |found, today| {
            Some((back(today, number(&found[1])?, &found[2])?.0, today))
        }),
        (format!(r"\b(\d{{1,3}}|a|{NUMBERS}) {unit}s? ago\b"), true, |found, today| {
            back(today, number(&found[1])?, &found[2])
        }),
        (format!(r"(\d{{1,3}}|两|{CHINESE})个?(天|周|星期|月|年)以?前"), true, |found, today| {
            back(today, number(&found[1])?, &found[2])
        }),
        (format!(r"\b(last|this) {unit}\b"), true, |found, today| {
            back(today, found[1].eq_ignore_ascii_case("last").into(), &found[2])
        }),
        ("([上去这本今])个?(周|星期|月|年)".into(), true, |found, today| {
            back(today, "上去".contains(&found[1]).into(), &found[2])
        }),
    ];
    let compile =
        |(pattern, relative, read)| (Regex::new(&format!("(?i){pattern}")).expect("a fixed pattern"), relative, read);
    forms.into_iter().map(compile).collect()
});

/// Whether `text` can hold a date at all. Compiling the forms takes longer than a search.
fn may_have_date(text: &str) -> bool {
    let lower = text.to_lowercase();
    let hints = ["day", "last", "past", "this", "ago", "天", "昨", "周", "星期", "礼拜", "月", "年"];
    lower.contains(|c: char| c.is_ascii_digit()) || MONTHS.split('|').chain(hints).any(|hint| lower.contains(hint))
}

/// The period that `text` names, and the text without it.
pub fn period(text: &str, today: Date) -> Option<(Period, String)> {
    may_have_date(text).then(|| FORMS.iter())?.find_map(|(form, relative, read)| {
        let found = form.captures(text)?;
        let (first, last) = read(&found, today)?;
        Some((Period { first, last, relative: *relative }, form.replace(text, " ").into_owned()))
    })
}
