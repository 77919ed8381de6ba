//! Times in English words, such as "every weekday at 7:30" or "tomorrow evening".

use std::ops::Range;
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

/// A phrase is a run of these.
static PIECE: LazyLock<Regex> = LazyLock::new(|| {
    let day = r"(?:(?:sun|mon|tues|wednes|thurs|fri|satur)day|weekday|workday|weekend)";
    let (number, unit) = (r"\d{1,5}|[a-z]+|half\ an", r"(?:second|sec|minute|min|hour|hr|day|week)");
    let (part, clock) =
        ("morning|afternoon|evening|night", r"(?:\d{1,2}(?:[:.]\d\d)?(?:\ ?[ap]\.?m\b)?|noon|midnight)");
    let pattern = format!(
        r"(?xi)\b(?:
          (?:every|each)\ (?<daily>day|{part}) | (?<daily2>daily|nightly)
        | (?:every|each)\ (?<days>{day}s?(?:(?:,|\ and|,\ and)\ {day}s?)*) | on\ (?<days2>{day}s(?:(?:,|\ and|,\ and)\ {day}s)*)
        | on\ the\ (?<monthly>\d\d?|first|last)(?:st|nd|rd|th)?(?:\ day)?\ of\ (?:every|each)\ month
        | (?:every|each)\ (?:(?<count>{number})\ )?(?<unit>{unit})s? | (?<hourly>hourly)
        | in\ (?<wait>{number})\ (?<wait_unit>{unit})s?
        | (?<near>today|tomorrow|tonight) | (?:on|next)\ (?<weekday>{day}) | on\ (?<date>\d{{4}}-\d\d-\d\d)
        | (?:in\ the\ |this\ |at\ )?(?<part>{part})s?
        | at\ (?<clock>{clock}(?:\ and\ (?:at\ )?{clock})*)(?:\ o['’]clock)?
        | (?-i:(?<zone>UTC|GMT|[A-Z][a-z]+/[A-Z][\w/-]+) | (?<city>[A-Z][a-z]+(?:\ [A-Z][a-z]+)?)\ time)
        )\b"
    );
    Regex::new(&pattern).expect("a fixed pattern")
});

pub struct Found {
    pub range: Range<usize>,
    /// In a form that is stored.
    pub schedule: Result<String>,
    pub zone: Option<String>,
}

struct Phrase<'a>(Vec<Captures<'a>>);

/// Every phrase in a text that says when.
pub fn find(text: &str, now: &ZonedDateTime) -> Vec<Found> {
    let mut phrases: Vec<(Range<usize>, Phrase)> = Vec::new();
    for piece in PIECE.captures_iter(text) {
        let own = piece.get_match().range();
        match phrases
            .last_mut()
            .filter(|(range, _)| text[range.end..own.start].trim_matches([' ', ',', '.']).is_empty())
        {
            _ if text[own.end..].starts_with(['\'', '’']) => {}
            Some((range, phrase)) => {
                range.end = own.end;
                phrase.0.push(piece);
            }
            None => phrases.push((own, Phrase(vec![piece]))),
        }
    }
    let found = |(range, phrase): (Range<usize>, Phrase)| {
        let has = |names: &[&str]| names.iter().any(|name| phrase.get(name).is_some());
        let repeats = has(&["daily", "daily2", "days", "days2", "monthly", "unit", "hourly"]);
        let zone = phrase.raw("zone").map(String::from);
        let zone = zone.or_else(|| phrase.raw("city").map(|name| when::city(name).unwrap_or(name.to_owned())));
        let own = zone.as_deref().map_or(Ok(now.time_zone().clone()), |name| when::zone(Some(name)));
        let schedule =
            own.and_then(|own| if repeats { phrase.repeated() } else { phrase.once(&now.with_time_zone(own)) });
        (repeats || has(&["wait", "near", "weekday", "date", "clock"])).then_some(Found { range, schedule, zone })
    };
    phrases.into_iter().filter_map(found).collect()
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

    fn get(&self, name: &str) -> Option<String> {
        self.raw(name).map(str::to_lowercase)
    }

    /// The hour that its part of the day means.
    fn part(&self) -> Option<i8> {
        let said: String = ["part", "daily", "daily2", "near"].iter().filter_map(|name| self.get(name)).collect();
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
        let listed = ["days", "days2", "weekday"].iter().find_map(|name| self.get(name));
        if let Some(unit) = unit.filter(|unit| unit != "week" || count.is_some() || listed.is_none()) {
            let is_alone =
                self.0.iter().all(|piece| ["unit", "zone", "city"].iter().any(|name| piece.name(name).is_some()));
            ensure!(
                is_alone,
                "An interval counts from now, and takes no days or times. Name the days, or give a cron expression"
            );
            return Ok(format!("every {}", amount(count, &unit)?));
        }
        let days = listed.map_or("*".into(), |listed| {
            let sets = WEEKDAYS.iter().map(|day| (*day, *day)).chain([
                ("weekday", "mon-fri"),
                ("workday", "mon-fri"),
                ("weekend", "sat,sun"),
            ]);
            sets.filter(|(word, _)| listed.contains(word)).map(|(_, set)| set).collect::<Vec<_>>().join(",")
        });
        let date = self.get("monthly").map_or("*".into(), |date| date.replace("first", "1").replace("last", "L"));
        let times = self.times()?;
        let hours: Vec<_> = times.iter().map(|(time, _)| time.hour().to_string()).collect();
        ensure!(times.iter().all(|(time, _)| time.minute() == times[0].0.minute()), "Those times need a job each");
        Ok(format!("{} {} {date} * {days}", times[0].0.minute(), hours.join(",")))
    }

    fn once(&self, now: &ZonedDateTime) -> Result<String> {
        if let Some(unit) = self.get("wait_unit") {
            let then = now.checked_add(amount(self.get("wait"), &unit)?.parse::<Span>()?)?;
            let time = self.get("clock").map(|_| self.times()).transpose()?;
            let exact = || then.strftime(super::RFC_3339).to_string();
            return Ok(time.map_or_else(exact, |times| then.date().to_datetime(times[0].0).to_string()));
        }
        let [(time, is_open)] = self.times()?[..] else { bail!("Those times need a job each") };
        let ahead = || std::iter::successors(Some(now.date()), |day| day.tomorrow().ok());
        let days: Vec<Date> = match (self.get("date"), self.get("weekday"), self.get("near").as_deref()) {
            (Some(date), ..) => vec![date.parse().with_context(|| format!("{date} is no date"))?],
            (_, Some(name), _) => {
                let is_named = |day: &Date| name.starts_with(WEEKDAYS[day.weekday().to_sunday_zero_offset() as usize]);
                ahead().skip(1).take(7).filter(is_named).collect()
            }
            (.., Some("tomorrow")) => ahead().skip(1).take(1).collect(),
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
