//! The usage page: tokens and cost, by model and by hour.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{Visit, charts};
use crate::base::store::Tally;

fn tokens(tally: &Tally) -> i64 {
    tally.prompt_tokens + tally.generated_tokens
}

fn sum<'a>(tallies: impl IntoIterator<Item = &'a Tally>) -> Tally {
    tallies.into_iter().fold(Tally::default(), |sum, one| Tally {
        requests: sum.requests + one.requests,
        prompt_tokens: sum.prompt_tokens + one.prompt_tokens,
        cached_tokens: sum.cached_tokens + one.cached_tokens,
        generated_tokens: sum.generated_tokens + one.generated_tokens,
        cost: sum.cost.into_iter().chain(one.cost).reduce(|a, b| a + b),
        ..one.clone()
    })
}

fn hit_rate(tally: &Tally) -> f64 {
    tally.cached_tokens as f64 / tally.prompt_tokens.max(1) as f64
}

pub fn view(visit: &Visit) -> Result<Value> {
    let (count, now) = (visit.number("hours").unwrap_or(24i64).clamp(24, 720), Timestamp::now());
    let times: Vec<_> = (0..count).rev().map(|back| now - SignedDuration::from_hours(back)).collect();
    let (all, mut by_hour, mut by_model) =
        (visit.store().tallies(times[0])?, BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for tally in &all {
        by_hour.entry(tally.hour.clone()).or_default().push(tally);
        by_model.entry(&tally.model).or_default().push(tally);
    }
    let hours: Vec<_> =
        times.iter().map(|time| by_hour.remove(&time.strftime("%FT%H").to_string()).unwrap_or_default()).collect();
    let part =
        |tallies: &[&Tally], is_local: bool| sum(tallies.iter().copied().filter(|tally| tally.is_local == is_local));
    let spark = |of: &dyn Fn(&[&Tally]) -> f64| {
        charts::sparkline(&hours[hours.len() - 24..].iter().map(|hour| of(hour)).collect::<Vec<_>>())
    };
    let shown =
        |tally: &Tally| json!({ "it": tally, "time": format!("{}:00:00Z", tally.hour), "hit_rate": hit_rate(tally) });
    let model = |(name, own): (&String, Vec<&Tally>)| {
        let line =
            spark(&|hour| hour.iter().filter(|tally| tally.model == *name).map(|tally| tokens(tally) as f64).sum())?;
        Ok(json!({ "sum": shown(&sum(own)), "spark": line }))
    };
    let bars: Vec<_> =
        hours.iter().map(|hour| [true, false].map(|is_local| tokens(&part(hour, is_local)) as f64)).collect();
    let [local, remote] = [true, false].map(|is_local| part(&all.iter().collect::<Vec<_>>(), is_local));
    Ok(json!({
        "hours": count, "since": times[0].strftime("%FT%H:00:00Z").to_string(),
        "local": tokens(&local), "remote": tokens(&remote), "hit_rate": hit_rate(&local), "cost": remote.cost.unwrap_or(0.0),
        "sparks": [
            spark(&|hour| tokens(&part(hour, true)) as f64)?, spark(&|hour| tokens(&part(hour, false)) as f64)?,
            spark(&|hour| hit_rate(&part(hour, true)))?, spark(&|hour| part(hour, false).cost.unwrap_or(0.0))?,
        ],
        "chart": charts::stacked(&bars)?, "top": bars.iter().map(|[low, high]| (low + high) as i64).max(),
        "models": by_model.into_iter().map(model).collect::<Result<Vec<_>>>()?,
        "list": visit.paged(all.iter().collect(), |tally| Ok(shown(tally)))?,
    }))
}
