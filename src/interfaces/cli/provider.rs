//! `hestia provider`, and saying what a turn has cost.

use anyhow::Result;
use serde_json::json;

use super::{Output, table};
use crate::agent::turn::Agent;
use crate::app::App;
use crate::base::protocol::{Event, Sink, Spending};
use crate::base::text::count;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the providers, with what has been sent to each and what it cost
    List,
}

fn price(cost: Option<f64>) -> String {
    cost.map_or("no price set".into(), |cost| format!("${cost:.4}"))
}

/// The sums for each provider, in the order of use.
pub fn totals(spent: &[Spending]) -> Vec<Spending> {
    let add = |sum: Spending, next: &Spending| Spending {
        requests: sum.requests + next.requests,
        failures: sum.failures + next.failures,
        prompt_tokens: sum.prompt_tokens + next.prompt_tokens,
        generated_tokens: sum.generated_tokens + next.generated_tokens,
        cost: sum.cost.into_iter().chain(next.cost).reduce(|a, b| a + b),
        ..sum
    };
    spent.chunk_by(|a, b| a.provider == b.provider).map(|run| run[1..].iter().fold(run[0].clone(), add)).collect()
}

pub fn bill(spent: &Spending) -> String {
    let Spending { provider, prompt_tokens, generated_tokens, .. } = spent;
    format!(
        "@{provider} · {} · {prompt_tokens} tokens in, {generated_tokens} out · {}",
        count(spent.requests as usize, "request"),
        price(spent.cost)
    )
}

/// Counts and tells what a job outside a turn has sent to a provider, whether or not it has succeeded.
pub fn billed<T>(agent: &Agent, outcome: Result<T>, sink: Sink) -> Result<T> {
    totals(&agent.count_spending()?).iter().for_each(|spent| sink(Event::Notice(bill(spent))));
    outcome
}

pub fn list(app: &App, sink: Sink) -> Result<Output> {
    let (spent, mut all) = (app.store(sink)?.spent()?, Vec::new());
    let mut rows = vec![
        ["PROVIDER", "MODEL", "ADDRESS", "FALLBACK", "REQUESTS", "TOKENS IN", "OUT", "COST"].map(String::from).to_vec(),
    ];
    for (name, provider) in &app.config.providers {
        let sum = spent.iter().find(|sum| sum.provider == *name).cloned().unwrap_or_default();
        let place = app.config.fallback.providers.iter().position(|listed| listed == name).map(|at| at + 1);
        let cost = sum.cost.or(provider.input_price.map(|_| 0.0));
        let counts =
            [sum.requests.into(), sum.prompt_tokens, sum.generated_tokens].map(|number: i64| number.to_string());
        let start = [
            format!("@{name}"),
            provider.model.clone(),
            provider.base_url.clone(),
            place.map_or("no".into(), |place| place.to_string()),
        ];
        rows.push(start.into_iter().chain(counts).chain([price(cost)]).collect());
        let mut json = json!(Spending { provider: name.clone(), model: provider.model.clone(), ..sum });
        (json["base_url"], json["fallback"]) = (json!(provider.base_url), json!(place));
        all.push(json);
    }
    Ok(Output {
        text: if all.is_empty() {
            "No provider is set up, so no conversation leaves this machine.".into()
        } else {
            table(&rows)
        },
        json: all.into(),
    })
}
