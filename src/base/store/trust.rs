//! The audit log, the queue of held actions, and what has been sent to providers.

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Store, entry, first, now, select};
use crate::base::config::ApprovalMode;
use crate::base::protocol::{Risk, Spending, ToolCall};

/// It is stored as JSON, so fields may only be added.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Audited {
    pub time: String,
    pub session: String,
    /// The tool, and its path or command.
    pub action: String,
    pub risk: Risk,
    pub reason: String,
    pub verdict: String,
    pub decided_by: String,
    pub rule: String,
}

/// It is stored as JSON, so fields may only be added.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Held {
    pub id: String,
    pub time: String,
    pub session: String,
    pub workspace: String,
    pub request: String,
    pub call: ToolCall,
    pub risk: Risk,
    pub details: Vec<String>,
    pub mode: ApprovalMode,
    /// The provider that the user had named for the turn, if any.
    pub provider: Option<String>,
    /// What a skill had yet to do.
    pub plan: Value,
    /// The toolsets that the turn was kept to, if any.
    #[serde(default)]
    pub toolsets: Option<Vec<String>>,
}

impl Store {
    pub fn audit(&self, entry: Audited) -> Result<()> {
        let entry = json!(Audited { time: now(), ..entry }).to_string();
        self.execute("INSERT INTO audit (user, entry) VALUES (?, ?)", (&self.user, entry)).map(drop)
    }

    /// The latest entries, the oldest of them first.
    pub fn audited(&self, limit: u32) -> Result<Vec<Audited>> {
        let sql = "SELECT entry FROM (SELECT * FROM audit WHERE user = ? ORDER BY id DESC LIMIT ?) ORDER BY id";
        select(&self.db(), sql, (&self.user, limit), entry)
    }

    pub fn hold(&self, held: &Held) -> Result<()> {
        self.execute(
            "INSERT INTO held VALUES (?, ?, ?, ?)",
            (&held.id, &self.user, &held.session, json!(held).to_string()),
        )
        .map(drop)
    }

    pub fn held(&self) -> Result<Vec<Held>> {
        select(&self.db(), "SELECT entry FROM held WHERE user = ? ORDER BY rowid", [&self.user], entry)
    }

    pub fn held_action(&self, id: &str) -> Result<Held> {
        self.held()?.into_iter().find(|held| held.id == id).with_context(|| missing(id))
    }

    /// Takes an action out of the queue. Of two processes, only one can.
    pub fn release(&self, id: &str) -> Result<()> {
        let removed = self.execute("DELETE FROM held WHERE id = ? AND user = ?", (id, &self.user))?;
        (removed == 1).then_some(()).with_context(|| missing(id))
    }

    /// Counts one more consent to what a rule would allow. Gives its id and its count.
    pub fn habituate(&self, rule: &Value) -> Result<(i64, u32)> {
        let sql = "INSERT INTO habits (user, rule, times) VALUES (?, ?, 1)
                   ON CONFLICT DO UPDATE SET times = times + 1 RETURNING id, times";
        self.write(|db| Ok(db.query_row(sql, (&self.user, rule.to_string()), |row| row.try_into())?))
    }

    /// A refusal ends every run of consents, and takes back the rules that they have had proposed.
    pub fn break_habits(&self) -> Result<()> {
        self.execute("DELETE FROM habits WHERE user = ?", [&self.user]).map(drop)
    }

    /// The rules that the user has allowed the like of at least so many times in a row, each with its id.
    pub fn habits<T: DeserializeOwned>(&self, times: u32) -> Result<Vec<(i64, T)>> {
        let sql = "SELECT rule, id FROM habits WHERE user = ? AND times >= ? ORDER BY id";
        select(&self.db(), sql, (&self.user, times), |row| Ok((row.get(1)?, entry(row)?)))
    }

    /// Takes a forgotten thing out of the log, and drops the held actions and habits that have it.
    pub fn redact_actions(&self, redact: &dyn Fn(&str) -> String) -> Result<()> {
        self.write(|db| {
            let rows = select(db, "SELECT entry, id FROM audit WHERE user = ?", [&self.user], |row| {
                Ok((entry::<Audited>(row)?, row.get::<_, i64>(1)?))
            })?;
            for (old, id) in rows {
                let new = Audited {
                    action: redact(&old.action),
                    reason: redact(&old.reason),
                    rule: redact(&old.rule),
                    ..old.clone()
                };
                if json!(new) != json!(old) {
                    db.execute("UPDATE audit SET entry = ? WHERE id = ?", (json!(new).to_string(), id))?;
                }
            }
            for (table, column) in [("held", "entry"), ("habits", "rule")] {
                let texts: Vec<String> =
                    select(db, &format!("SELECT {column} FROM {table} WHERE user = ?"), [&self.user], first)?;
                for text in texts.iter().filter(|text| redact(text) != **text) {
                    db.execute(&format!("DELETE FROM {table} WHERE user = ? AND {column} = ?"), (&self.user, text))?;
                }
            }
            Ok(())
        })
    }

    /// The digest with which the user has trusted a file of hooks.
    pub fn trusted_hooks(&self, file: &std::path::Path) -> Result<Option<String>> {
        Ok(select(&self.db(), "SELECT value FROM settings WHERE key = 'hooks ' || ?", [file.to_string_lossy()], first)?
            .pop())
    }

    pub fn trust_hooks(&self, file: &std::path::Path, digest: &str) -> Result<()> {
        self.execute("REPLACE INTO settings VALUES ('hooks ' || ?, ?)", (file.to_string_lossy(), digest)).map(drop)
    }

    pub fn spend(&self, spent: &Spending) -> Result<()> {
        let Spending { provider, model, failures, prompt_tokens, generated_tokens, cost, .. } = spent;
        let values = (&self.user, provider, model, failures, prompt_tokens, generated_tokens, cost, now());
        self.execute("INSERT INTO spending VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values).map(drop)
    }

    /// The sums for each provider.
    pub fn spent(&self) -> Result<Vec<Spending>> {
        let sql =
            "SELECT provider, model, count(*), sum(failures), sum(prompt_tokens), sum(generated_tokens), sum(cost)
                   FROM spending WHERE user = ? GROUP BY provider";
        select(&self.db(), sql, [&self.user], |row| {
            let (provider, model, requests, failures, prompt_tokens, generated_tokens, cost) = row.try_into()?;
            Ok(Spending { provider, model, requests, failures, prompt_tokens, generated_tokens, cost })
        })
    }
}

fn missing(id: &str) -> String {
    format!("No action {id} is held. `hestia approvals list` shows those that are.")
}
