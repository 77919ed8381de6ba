//! When a job is due.

use anyhow::{Context, Result, anyhow, bail, ensure};
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{Span, Timestamp, ZonedDateTime};

use super::phrase;

const FORMS: &str = "Give a cron expression (\"0 8 * * 1-5\"), an interval (\"every 30m\"), a time (\"2030-05-17 09:00\", \
                     \"in 2h\") or words (\"every weekday at 7:30\")";

pub enum When {
    Cron(Box<Cron>),
    Every(Span),
    Once(Timestamp),
}

/// A zone by its name, or else this machine's.
pub fn zone(name: Option<&str>) -> Result<TimeZone> {
    let system = TimeZone::system();
    let is_utc = || system.to_fixed_offset().is_ok_and(|offset| offset.is_zero());
    let name = name.or(system.iana_name()).or_else(|| is_utc().then_some("UTC"));
    let name = name.context("This machine's time zone has no name. Give one, such as Europe/Berlin")?;
    TimeZone::get(name).map_err(|_| match city(name) {
        Some(near) => anyhow!("There is no time zone {name}. Did you mean {near}?"),
        None => anyhow!("There is no time zone {name}. Give a name such as Europe/Berlin or UTC"),
    })
}

/// The name of a city's zone.
pub fn city(name: &str) -> Option<String> {
    let end = format!("/{}", name.replace(' ', "_").to_lowercase());
    jiff::tz::db()
        .available()
        .map(|zone| zone.to_string())
        .filter(|zone| zone.to_lowercase().ends_with(&end))
        .min_by_key(String::len)
}

/// A time that the clocks skip comes just after the gap, and one that they repeat comes the first time.
fn instant(time: DateTime, zone: &TimeZone) -> Result<Timestamp> {
    let time = zone.to_ambiguous_timestamp(time);
    let (is_skipped, earlier) = (matches!(time.offset(), AmbiguousOffset::Gap { .. }), time.earlier()?);
    Ok(zone.following(earlier).next().filter(|_| is_skipped).map_or(earlier, |change| change.timestamp()))
}

fn span(text: &str) -> Option<Span> {
    text.trim().parse().ok().filter(|span: &Span| span.is_positive())
}

impl When {
    /// One of the forms that are stored.
    pub fn stored(text: &str, zone: &TimeZone) -> Result<Self> {
        if let Some(span) = text.strip_prefix("every ").and_then(span) {
            let is_calendar =
                span.get_years() > 0 || span.get_months() > 0 || span.get_weeks() > 0 || span.get_days() > 0;
            ensure!(is_calendar || span.total(jiff::Unit::Second)? >= 1.0, "An interval has to be a second or more");
            return Ok(Self::Every(span));
        }
        if let Ok(time) = text.parse() {
            return Ok(Self::Once(time));
        }
        if let Ok(time) = text.parse() {
            ensure!(text.contains(':'), "{text} has no time of day. Add one, as in \"{text} 09:00\"");
            return Ok(Self::Once(instant(time, zone)?));
        }
        ensure!(text.starts_with('@') || text.split_whitespace().count() >= 5, "\"{text}\" is not a schedule. {FORMS}");
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::All).sloppy_ranges(true).build();
        let cron = parser.parse(text).map_err(|error| anyhow!("\"{text}\" is not a schedule ({error}). {FORMS}"))?;
        Ok(Self::Cron(Box::new(cron)))
    }

    /// What a person has written, in the form that is stored, with any zone that it names.
    pub fn settle(text: &str, now: &ZonedDateTime) -> Result<(String, Option<String>)> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        ensure!(text.len() <= 500, "A schedule may have up to 500 characters. {FORMS}");
        let lower = text.to_lowercase();
        if let Some(span) = lower.strip_prefix("in ").and_then(span) {
            return Ok((now.checked_add(span)?.strftime(super::RFC_3339).to_string(), None));
        }
        if lower.strip_prefix("every ").and_then(span).is_some() {
            return Ok((lower, None));
        }
        if text.starts_with(|c: char| c.is_ascii_digit()) && !text.contains(':') && span(&text).is_some() {
            bail!("Say \"every {text}\" for again and again, or \"in {text}\" for once");
        }
        phrase::understand(&text, now).unwrap_or_else(|| Ok((text.clone(), None)))
    }

    /// The first time after `after`. An interval counts from `start`: in hours and less as time passes, in days and more by the clock.
    pub fn next(&self, after: Timestamp, start: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        match self {
            Self::Once(time) => Some(*time).filter(|time| *time > after),
            Self::Cron(cron) => {
                let after = Timestamp::from_second(after.as_second()).ok()?.to_zoned_datetime(zone.clone());
                cron.find_next_occurrence(&after, false).ok().map(|time| time.timestamp())
            }
            Self::Every(span) => {
                let nth = |n: i64| match span.total(jiff::Unit::Second) {
                    Ok(_) => start.checked_add(span.checked_mul(n).ok()?).ok(),
                    Err(_) => instant(zone.to_datetime(start).checked_add(span.checked_mul(n).ok()?).ok()?, zone).ok(),
                };
                let (mut low, mut high) = (0, 1);
                while nth(high).is_some_and(|time| time <= after) {
                    (low, high) = (high, 2 * high);
                }
                while high - low > 1 {
                    let middle = low.midpoint(high);
                    *if nth(middle).is_some_and(|time| time <= after) { &mut low } else { &mut high } = middle;
                }
                nth(high)
            }
        }
    }
}
