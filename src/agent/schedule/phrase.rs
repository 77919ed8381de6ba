//! Times in English words, such as "every weekday at 7:30" or "tomorrow evening".

use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use jiff::civil::{Date, Time};
use jiff::{Span, ZonedDateTime};
use regex::{Captures, Regex};

use super::when;

const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
/// The parts of a day, each with the hour that it means by itself.
const PARTS: [(&str, i8); 4] = [("morning", 8), ("afternoon", 14), ("evening", 18), ("night", 21)];
const NUMERALS: &str =
    "one two three four five six seven eight nine ten eleven twelve fifteen twenty thirty forty fifty sixty";
const USUAL_HOUR: i8 = 9;

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
/// The pieces that each say how often or on which day. A phrase has no two of a group.
const GROUPS: [&[&str]; 7] = [
    &["daily", "daily2", "unit", "hourly", "monthly", "monthly2", "wait_unit", "near", "date", "month", "month2"],
    &["days", "days2", "weekday", "hourly", "monthly", "monthly2", "wait_unit", "near", "date", "month", "month2"],
    &["clock", "clock2", "hourly"],
    &["part", "hourly"],
    &["zone", "city"],
    &["except", "hourly", "unit"],
    &["wait_unit", "except"],
];

/// A phrase is a run of these.
static PIECE: LazyLock<Regex> = LazyLock::new(|| {
    let day = r"(?:(?:sun|mon|tue|wed|thu|fri|sat)(?:(?:s|nes|r|rs|ur)?day|s|r|rs)?|weekday|workday|weekend)";
    let (link, nth) = (r"(?:(?:,?\ and|,|\ to|\ through|\ ?-)\ ?)", r"(?:st|nd|rd|th)?");
    let (days, month) = (format!(r"{day}s?(?:{link}{day}s?)*\b"), format!(r"(?:{})[a-z]{{0,6}}", MONTHS.join("|")));
    let (number, unit) = (r"\d{1,5}|[a-z]+|half\ an", r"(?:second|sec|minute|min|hour|hr|day|week)");
    let (part, clock) =
        ("morning|afternoon|evening|night", r"(?:\d{1,2}(?:[:.]\d\d)?(?:\ ?[ap]\.?m\b)?|noon|midnight)");
    let pattern = format!(
        r"(?xi)\b(?:
          (?:every|each)\ (?<daily>day|{part}) | (?<daily2>daily|nightly)
        | (?:every|each)\ (?<days>{days}) | (?:on\ )?(?<days2>(?:(?:sun|mon|tues|wednes|thurs|fri|satur|week|work)days|weekends)(?:{link}{day}s?)* | {day}(?:\ to\ |\ through\ |-){day})
        | (?:except|but\ not)\ (?:on\ )?(?<except>{days})
        | on\ the\ (?<monthly>\d\d?|first|last){nth}(?:\ day)?\ of\ (?:every|each)\ month
        | (?:(?:every|each)\ month|monthly)\ on\ the\ (?<monthly2>\d\d?|first|last){nth}(?:\ day)?
        | (?:every|each)\ (?:(?<count>{number})\ )?(?<unit>{unit})s? | (?<hourly>hourly)
        | in\ (?<wait>{number})\ (?<wait_unit>{unit})s?(?:,?\ (?:and\ )?(?<more>{number})\ (?<more_unit>{unit})s?)?
        | (?<near>today|(?:the\ )?day\ after\ tomorrow|tomorrow|tonight) | (?:(?:on|next|this)\ )?(?<weekday>{day})
        | on\ (?<date>\d{{4}}-\d\d-\d\d)
        | (?:on\ )?(?:(?<month>{month})\ (?<nth>\d\d?){nth} | (?:the\ )?(?<nth2>\d\d?){nth}\ (?:of\ )?(?<month2>{month}))(?:,?\ (?<year>\d{{4}}))?
        | (?:in\ the\ |this\ |at\ )?(?<part>{part})s?
        | at\ (?<clock>{clock}(?:\ and\ (?:at\ )?{clock})*)(?:\ o['’]clock)?
        | (?<clock2>\d{{1,2}}(?::\d\d)?\ ?[ap]\.?m | \d{{1,2}}:\d\d | noon | midnight)
        | (?-i:(?<zone>UTC|GMT|[A-Z][a-z]+/[A-Z][\w/-]+) | (?<city>[A-Z][a-z]+(?:\ [A-Z][a-z]+)?)\ time)
        )\b"
    );
    Regex::new(&pattern).expect("a fixed pattern")
});

struct Phrase<'a>(Vec<Captures<'a>>);

/// A text's schedule in a form that is stored, and any zone that it names. `None` unless all of it is understood.
pub fn understand(text: &str, now: &ZonedDateTime) -> Option<Result<(String, Option<String>)>> {
    let phrase = Phrase(PIECE.captures_iter(text).collect());
    if phrase.0.is_empty() || !PIECE.split(text).all(|rest| rest.trim_matches([' ', ',', '.']).is_empty()) {
        return None;
    }
    let count =
        |names: &[&str]| phrase.0.iter().filter(|piece| names.iter().any(|name| piece.name(name).is_some())).count();
    let repeats = count(&["daily", "daily2", "days", "days2", "monthly", "monthly2", "unit", "hourly"]) > 0;
    let settle = || {
        let is_whole = GROUPS.iter().all(|group| count(group) < 2) && (repeats || count(&["except"]) == 0);
        ensure!(
            is_whole,
            "The parts of \"{text}\" do not make one schedule. Make a job for each, or give a cron expression"
        );
        let zone = phrase.raw("zone").map(String::from);
        let zone = zone.or_else(|| phrase.raw("city").map(|name| when::city(name).unwrap_or(name.to_owned())));
        let own = zone.as_deref().map_or(Ok(now.time_zone().clone()), |name| when::zone(Some(name)))?;
        Ok((if repeats { phrase.repeated() } else { phrase.once(&now.with_time_zone(own)) }?, zone))
    };
    Some(settle())
}

/// Which days of the week, from Sunday on, a list such as "monday to wednesday and weekends" has.
fn weekdays(listed: &str) -> [bool; 7] {
    let (mut days, mut last, mut is_range) = ([false; 7], 0, false);
    for word in listed.replace('-', " to ").split([' ', ',']) {
        match WEEKDAYS.iter().position(|day| word.starts_with(day)) {
            Some(day) => {
                let before = if std::mem::take(&mut is_range) { (day + 7 - last) % 7 } else { 0 };
                (0..=before).for_each(|back| days[(day + 7 - back) % 7] = true);
                last = day;
            }
            None if word.starts_with("weekend") => (days[0], days[6]) = (true, true),
            None if word.contains("day") => days[1..6].fill(true),
            None => is_range |= ["to", "through"].contains(&word),
        }
    }
    days
}

/// So many of a unit.
fn amount(number: Option<String>, unit: &str) -> Result<String> {
    let spelled = |word: &str| {
        let at = NUMERALS.split(' ').position(|own| own == word)?;
        [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 15, 20, 30, 40, 50, 60].get(at).copied()
    };
    let number: u32 = match number.as_deref() {
        Some("half" | "half an") if unit.starts_with('h') => return Ok("30 minutes".into()),
        None | Some("a" | "an") => 1,
        Some("other") => 2,
        Some(word) => {
            word.parse().ok().or_else(|| spelled(word)).with_context(|| format!("Give \"{word}\" as a number"))?
        }
    };
    Ok(crate::base::text::count(number as usize, unit))
}

impl Phrase<'_> {
    fn raw(&self, name: &str) -> Option<&str> {
        self.0.iter().find_map(|piece| piece.name(name)).map(|found| found.as_str())
    }

    /// A piece in either of its wordings.
    fn get(&self, name: &str) -> Option<String> {
        self.raw(name).or_else(|| self.raw(&format!("{name}2"))).map(str::to_lowercase)
    }

    /// The hour that its part of the day means.
    fn part(&self) -> Option<i8> {
        let said: String = ["part", "daily", "near"].iter().filter_map(|name| self.get(name)).collect();
        PARTS.iter().find(|(name, _)| said.contains(name)).map(|(_, hour)| *hour)
    }

    /// Its times of day, each with whether it may as well be twelve hours later.
    fn times(&self) -> Result<Vec<(Time, bool)>> {
        let Some(clocks) = self.get("clock") else {
            return Ok(vec![(Time::new(self.part().unwrap_or(USUAL_HOUR), 0, 0, 0)?, false)]);
        };
        let time = |text: &str| {
            let digits = text.replace("noon", "12pm").replace("midnight", "12am");
            let mut numbers = digits.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse::<i8>().ok());
            let (hour, minute, plain) =
                (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0), digits.replace('.', ""));
            let (hour, is_open) = match self.part() {
                _ if hour > 12 => (hour, false),
                _ if plain.ends_with("am") => (hour % 12, false),
                _ if plain.ends_with("pm") => (hour % 12 + 12, false),
                Some(21) if hour % 12 < 5 => (hour % 12, false),
                Some(13..) => (hour % 12 + 12, false),
                part => (hour, part.is_none() && hour < 12 && !digits.starts_with('0')),
            };
            Ok((Time::new(hour, minute, 0, 0).ok().with_context(|| format!("{text} is no time of day"))?, is_open))
        };
        clocks.split(" and ").map(time).collect()
    }

    fn repeated(&self) -> Result<String> {
        if self.get("hourly").is_some() {
            return Ok("0 * * * *".into());
        }
        let (count, unit) = (self.get("count"), self.get("unit"));
        let listed = ["days", "weekday"].iter().find_map(|name| self.get(name));
        if let Some(unit) = unit.filter(|unit| unit != "week" || count.is_some() || listed.is_none()) {
            let is_alone =
                self.0.iter().all(|piece| ["unit", "zone", "city"].iter().any(|name| piece.name(name).is_some()));
            ensure!(
                is_alone,
                "An interval counts from now, and takes no days or times. Name the days, or give a cron expression"
            );
            return Ok(format!("every {}", amount(count, &unit)?));
        }
        let (wanted, unwanted) =
            (listed.map_or([true; 7], |own| weekdays(&own)), weekdays(&self.get("except").unwrap_or_default()));
        let days: Vec<_> = (0..7).filter(|day| wanted[*day] && !unwanted[*day]).map(|day| WEEKDAYS[day]).collect();
        ensure!(!days.is_empty() && (days.len() == 7 || self.get("monthly").is_none()), "No job can have those days");
        let days = if days.len() == 7 { "*".into() } else { days.join(",").replace("mon,tue,wed,thu,fri", "mon-fri") };
        let date = self.get("monthly").map_or("*".into(), |date| date.replace("first", "1").replace("last", "L"));
        let times = self.times()?;
        let hours: Vec<_> = times.iter().map(|(time, _)| time.hour().to_string()).collect();
        ensure!(times.iter().all(|(time, _)| time.minute() == times[0].0.minute()), "Those times need a job each");
        Ok(format!("{} {} {date} * {days}", times[0].0.minute(), hours.join(",")))
    }

    /// The days that a month and its day can mean.
    fn dates(&self, name: &str, this_year: i16) -> Result<Vec<Date>> {
        let is_named = |month: &i8| {
            Date::new(2000, *month, 1)
                .is_ok_and(|first| first.strftime("%B").to_string().to_lowercase().starts_with(name))
        };
        let (month, nth) = ((1..=12).find(is_named).with_context(|| format!("{name} is no month"))?, self.get("nth"));
        let years =
            self.get("year").and_then(|year| year.parse().ok()).map_or(this_year..=this_year + 4, |year| year..=year);
        let dates: Vec<_> = years.filter_map(|year| Date::new(year, month, nth.as_ref()?.parse().ok()?).ok()).collect();
        ensure!(!dates.is_empty(), "That month has no such day");
        Ok(dates)
    }

    fn once(&self, now: &ZonedDateTime) -> Result<String> {
        if let Some(unit) = self.get("wait_unit") {
            let mut then = now.checked_add(amount(self.get("wait"), &unit)?.parse::<Span>()?)?;
            if let Some(unit) = self.get("more_unit") {
                then = then.checked_add(amount(self.get("more"), &unit)?.parse::<Span>()?)?;
            }
            let time = self.get("clock").or(self.get("part")).map(|_| self.times()).transpose()?;
            ensure!(
                time.as_ref().is_none_or(|times| times.len() == 1 && unit.starts_with(['d', 'w'])),
                "Give one time"
            );
            let exact = || then.strftime(super::RFC_3339).to_string();
            return Ok(time.map_or_else(exact, |times| then.date().to_datetime(times[0].0).to_string()));
        }
        let [(time, is_open)] = self.times()?[..] else { bail!("Those times need a job each") };
        let ahead = || std::iter::successors(Some(now.date()), |day| day.tomorrow().ok());
        let days: Vec<Date> = match (self.get("date"), self.get("weekday"), self.get("near").as_deref()) {
            _ if let Some(name) = self.get("month") => self.dates(&name, now.year())?,
            (Some(date), ..) => vec![date.parse().with_context(|| format!("{date} is no date"))?],
            (_, Some(name), _) => {
                let is_named = |day: &Date| name.starts_with(WEEKDAYS[day.weekday().to_sunday_zero_offset() as usize]);
                let is_this = self
                    .0
                    .iter()
                    .any(|piece| piece.name("weekday").is_some() && piece[0].to_lowercase().starts_with("this"));
                ahead().take(8).skip(usize::from(!is_this)).filter(is_named).collect()
            }
            (.., Some("tomorrow")) => ahead().skip(1).take(1).collect(),
            (.., Some(words)) if words.contains("after") => ahead().skip(2).take(1).collect(),
            (.., Some("today" | "tonight")) if time.hour() > 4 => vec![now.date()],
            (.., Some("today")) => vec![now.date()],
            _ => ahead().take(2).collect(),
        };
        // Nobody who says "at 3" means the small hours.
        let later = time.wrapping_add(Span::new().hours(12));
        let times = [(time, !is_open || time.hour() >= 6), (later, is_open)].into_iter().filter(|(_, fits)| *fits);
        let all: Vec<_> = days.iter().flat_map(|day| times.clone().map(|(time, _)| day.to_datetime(time))).collect();
        Ok(all.iter().find(|time| **time > now.datetime()).or(all.last()).context("Name the day")?.to_string())
    }
}
