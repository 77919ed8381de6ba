//! How much each model has been used.

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::{Store, entry, now, select};
use crate::base::protocol::Usage;

/// One model's work in one hour, whoever it was for.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Tally {
    /// In UTC, as in 2030-05-17T09.
    pub hour: String,
    pub model: String,
    pub is_local: bool,
    pub requests: i64,
    pub prompt_tokens: i64,
    pub cached_tokens: i64,
    pub generated_tokens: i64,
    pub cost: Option<f64>,
}

impl Store {
    pub fn note_usage(&self, model: &str, usage: &Usage) -> Result<()> {
        let sql = "INSERT INTO usage VALUES (substr(?1, 1, 13), ?2, 1, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET requests = requests + 1,
                   prompt_tokens = prompt_tokens + ?3, cached_tokens = cached_tokens + ?4, generated_tokens = generated_tokens + ?5";
        let [prompt, cached, generated] =
            [usage.prompt_tokens, usage.cached_tokens, usage.generated_tokens].map(|n| n as i64);
        self.execute(sql, (now(), model, prompt, cached, generated)).map(drop)
    }

    /// From the hour that has `since` on, the latest first.
    pub fn tallies(&self, since: Timestamp) -> Result<Vec<Tally>> {
        let sql = "SELECT hour, model, 1, requests, prompt_tokens, cached_tokens, generated_tokens, NULL FROM usage WHERE hour >= ?1
                   UNION ALL SELECT substr(created_at, 1, 13), '@' || provider, 0, count(*), sum(prompt_tokens), 0,
                   sum(generated_tokens), sum(cost) FROM spending WHERE created_at >= ?1 GROUP BY 1, 2 ORDER BY 1 DESC, 2";
        select(&self.db(), sql, [since.strftime("%FT%H").to_string()], |row| {
            let (hour, model, is_local, requests, prompt_tokens, cached_tokens, generated_tokens, cost) =
                row.try_into()?;
            Ok(Tally { hour, model, is_local, requests, prompt_tokens, cached_tokens, generated_tokens, cost })
        })
    }

    pub fn note_fill(&self, session: &str, fill: &Value) -> Result<()> {
        self.execute("REPLACE INTO fills SELECT id, ? FROM sessions WHERE id = ?", (fill.to_string(), session))
            .map(drop)
    }

    pub fn fill(&self, session: &str) -> Result<Option<Value>> {
        Ok(select(&self.db(), "SELECT entry FROM fills WHERE session = ?", [session], entry)?.pop())
    }
}
