//! A column's cells as a person reads them: numbers and dates, in whichever way the column writes them.

use std::collections::HashMap;
use std::sync::LazyLock;

use jiff::civil::Date;
use regex::Regex;

/// How many cells settle the way of a column.
const SAMPLED: usize = 20_000;
/// A longer run of digits is a code, and would not survive as a number.
const MAX_DIGITS: usize = 15;

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a fixed pattern")
}

/// What a column holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Text,
    /// With its decimal mark, and the unit or currency that its cells may have.
    Number {
        point: char,
        unit: String,
    },
    Date {
        day_first: bool,
    },
}

struct Amount<'a> {
    is_negative: bool,
    digits: &'a str,
    unit: String,
}

fn amount(cell: &str) -> Option<Amount<'_>> {
    static AMOUNT: LazyLock<Regex> = LazyLock::new(|| {
        compile(
            r"(?x)^ (?<open>\()? (?<sign>[-−–+])? (?<before>[A-Z]{0,2}\p{Sc}\s? | [A-Z]{3}\s)? (?<late>[-−–])?
              (?<digits>[0-9]+(?:[.,][0-9]+|[\s'’][0-9]{3})*(?:[eE][-+]?[0-9]+)? | [.,][0-9]+)
              (?<after>\s?[\p{Sc}%‰] | \s?[\p{Han}°]\S{0,2} | \s\p{L}{1,4}\.?)? \)?$",
        )
    });
    if !cell.is_empty() && cell.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return Some(Amount { is_negative: false, digits: cell, unit: String::new() });
    }
    let found = AMOUNT.captures(cell)?;
    let part = |name| found.name(name).map_or("", |part| part.as_str());
    let is_negative = !["", "+"].contains(&part("sign")) || !part("late").is_empty() || !part("open").is_empty();
    Some(Amount { is_negative, digits: part("digits"), unit: [part("before").trim(), part("after").trim()].concat() })
}

/// The decimal mark that a cell gives away, as `1,5` and `1,200.50` do and `1,200` does not.
pub fn decimal_mark(cell: &str) -> Option<char> {
    let digits = amount(cell)?.digits;
    let at = digits.rfind(['.', ','])?;
    let (mark, whole, rest) = (char::from(digits.as_bytes()[at]), &digits[..at], &digits[at + 1..]);
    if whole.contains(mark) {
        return whole.split(mark).skip(1).chain([rest]).all(|group| group.len() == 3).then_some(other(mark));
    }
    (rest.len() != 3 || !(1..=3).contains(&whole.len()) || whole.starts_with('0')).then_some(mark)
}

fn other(mark: char) -> char {
    if mark == '.' { ',' } else { '.' }
}

/// A cell's value, if it is a number with that decimal mark, in that unit or none.
pub fn number(cell: &str, point: char, unit: &str) -> Option<f64> {
    let Amount { is_negative, digits, .. } = amount(cell).filter(|own| own.unit.is_empty() || own.unit == unit)?;
    let (whole, fraction) = digits.split_once(point).unwrap_or((digits, ""));
    let is_mark = |c: char| c == other(point) || c.is_whitespace() || "'’".contains(c);
    // In India the groups before the last have two digits.
    let mut groups = whole.split(is_mark).skip(1).map(str::len).collect::<Vec<_>>();
    let is_grouped = groups.pop().is_none_or(|last| last == 3) && groups.iter().all(|group| (2..=3).contains(group));
    let whole = whole.replace(is_mark, "");
    let is_code = whole.len() > MAX_DIGITS || whole.len() > 1 && whole.starts_with('0');
    let text = if fraction.is_empty() { whole } else { format!("{whole}.{fraction}") };
    let value = text.parse::<f64>().ok().filter(|value| is_grouped && !is_code && value.is_finite())?;
    Some(if is_negative { -value } else { value })
}

/// The three numbers of a date such as `28.09.2025`, and any time after it.
fn date_parts(cell: &str) -> Option<([i16; 3], &str)> {
    static PARTS: LazyLock<Regex> = LazyLock::new(|| {
        compile(
            r"^([0-9]{4}|[0-9]{1,2})[-/.年] ?([0-9]{1,2})[-/.月] ?([0-9]{4}|[0-9]{1,2})日?(?:[ T]+([0-9]{1,2}:.*))?$",
        )
    });
    let found = PARTS.captures(cell)?;
    let [a, b, c] = [1, 2, 3].map(|at| found[at].parse().unwrap_or(0));
    // Without a long year, only slashes tell it from a version or a score.
    (a > 999 || c > 999 || cell.contains('/')).then(|| ([a, b, c], found.get(4).map_or("", |time| time.as_str())))
}

/// A cell as `YYYY-MM-DD`, with its time if it has one.
pub fn date(cell: &str, day_first: bool) -> Option<String> {
    const SPELLED: [&str; 7] = ["%B %d, %Y", "%b %d, %Y", "%d %B %Y", "%d %b %Y", "%d-%b-%Y", "%B %d %Y", "%b %d %Y"];
    let Some(([a, b, c], time)) = date_parts(cell) else {
        let could_be = cell.len() < 20 && cell.ends_with(|c: char| c.is_ascii_digit()) && cell.contains([' ', '-']);
        let day = SPELLED.iter().filter(|_| could_be).find_map(|form| Date::strptime(form, cell).ok());
        return day.filter(|day| day.year() > 999).map(|day| day.to_string());
    };
    let long = c + if c > 999 {
        0
    } else if c < 69 {
        2000
    } else {
        1900
    };
    let (year, month, day) = if a > 999 {
        (a, b, c)
    } else if day_first {
        (long, b, a)
    } else {
        (long, a, b)
    };
    let day = Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()?;
    let clock = ["%I:%M:%S %p", "%I:%M %p", "%H:%M:%S", "%H:%M"]
        .iter()
        .find_map(|form| jiff::civil::Time::strptime(form, time).ok());
    Some(format!("{day} {}", clock.map_or(time.to_owned(), |clock| clock.to_string())).trim_end().to_owned())
}

impl Kind {
    /// What most of `cells` are, and any doubt that they leave. `usual` is the file's decimal mark, and whether that is sure.
    pub fn of<'a>(cells: impl Iterator<Item = &'a str>, usual: (char, bool)) -> (Self, Option<String>) {
        let cells: Vec<_> = cells.filter(|cell| cell.contains(char::is_alphanumeric)).take(SAMPLED).collect();
        let are_most = |count: usize| count > 0 && 2 * count >= cells.len();
        let dates = |day_first| cells.iter().filter(|cell| date(cell, day_first).is_some()).count();
        let (day_first, month_first) = (dates(true), dates(false));
        if are_most(day_first.max(month_first)) {
            let differs = |cell: &&&str| day_first == month_first && date(cell, true) != date(cell, false);
            return match cells.iter().find(differs) {
                Some(cell) if cell.contains('.') => (Self::Date { day_first: true }, None),
                Some(cell) => (Self::Text, Some(format!("is text, since {cell} may have the day or the month first"))),
                None => (Self::Date { day_first: day_first > month_first }, None),
            };
        }
        let votes = |mark| cells.iter().filter(|cell| decimal_mark(cell) == Some(mark)).count();
        let (points, commas) = (votes('.'), votes(','));
        let point = if points == commas {
            usual.0
        } else if points > commas {
            '.'
        } else {
            ','
        };
        let mut units = HashMap::<String, usize>::new();
        cells.iter().filter_map(|cell| amount(cell)).for_each(|own| *units.entry(own.unit).or_default() += 1);
        let named = units.into_iter().filter(|(unit, _)| !unit.is_empty());
        let unit = named.max_by(|a, b| (a.1, &a.0).cmp(&(b.1, &b.0))).unwrap_or_default().0;
        if !are_most(cells.iter().filter(|cell| number(cell, point, &unit).is_some()).count()) {
            return (Self::Text, None);
        }
        let doubtful = cells.iter().find(|cell| points == commas && !usual.1 && cell.contains(['.', ',']));
        let doubt =
            doubtful.and_then(|cell| Some(format!("has {cell}, which is read as {}", number(cell, point, &unit)?)));
        (Self::Number { point, unit }, doubt.map(|doubt| format!("{doubt}, though the decimal mark is not sure")))
    }

    /// A cell as SQL has it, unless it cannot be read as one of this kind.
    pub fn read(&self, cell: &str) -> Option<rusqlite::types::Value> {
        match self {
            Self::Text => Some(cell.to_owned().into()),
            Self::Number { point, unit } => number(cell, *point, unit).map(Into::into),
            Self::Date { day_first } => date(cell, *day_first).map(Into::into),
        }
    }
}
