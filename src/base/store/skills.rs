//! What has become of each skill: its state, versions and uses, and the vectors that route to it.

use std::collections::HashMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Store, Vector, first, now, select};

/// Of each skill.
const KEPT_USES: u32 = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SkillState {
    Draft,
    Active,
    Archived,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum VersionStatus {
    /// It is, or once was, the skill.
    Applied,
    Proposed,
    Declined,
}

#[derive(Clone, Debug, Serialize)]
pub struct Version {
    #[serde(rename = "version")]
    pub number: u32,
    #[serde(skip)]
    pub digest: String,
    pub note: String,
    pub status: VersionStatus,
    pub time: String,
}

#[derive(Clone, Debug, Default)]
pub struct Use {
    pub version: u32,
    pub session: String,
    /// Empty if the skill was run by its name.
    pub request: String,
    pub input: Value,
    pub error: Option<String>,
    pub milliseconds: u32,
    pub rating: Option<u8>,
    pub time: String,
    /// Whether the skill has had another version since.
    pub is_outdated: bool,
}

fn word<T: serde::de::DeserializeOwned>(text: String) -> Result<T> {
    Ok(serde_json::from_value(text.into())?)
}

impl Store {
    pub fn skill_states(&self) -> Result<HashMap<String, SkillState>> {
        let sql = "SELECT name, state FROM skills WHERE user = ?";
        Ok(select(&self.db(), sql, [&self.user], |row| Ok((row.get(0)?, word(row.get(1)?)?)))?.into_iter().collect())
    }

    pub fn set_skill_state(&self, name: &str, state: SkillState) -> Result<()> {
        self.execute("REPLACE INTO skills VALUES (?, ?, ?)", (&self.user, name, json!(state).as_str())).map(drop)
    }

    /// The oldest first.
    pub fn versions(&self, name: &str) -> Result<Vec<Version>> {
        Ok(self.versions_where("name = ?", name)?.into_iter().map(|(_, version)| version).collect())
    }

    /// Each with its skill's name.
    pub fn versions_since(&self, time: &str) -> Result<Vec<(String, Version)>> {
        self.versions_where("created_at >= ?", time)
    }

    /// The skills whose last version is a proposal.
    pub fn with_proposals(&self) -> Result<Vec<String>> {
        let sql =
            "SELECT name, max(number) FROM skill_versions WHERE user = ? GROUP BY name HAVING status = 'proposed'";
        select(&self.db(), sql, [&self.user], first)
    }

    fn versions_where(&self, condition: &str, value: &str) -> Result<Vec<(String, Version)>> {
        let sql = format!(
            "SELECT number, digest, note, created_at, name, status FROM skill_versions WHERE user = ? AND {condition} ORDER BY 1"
        );
        select(&self.db(), &sql, (&self.user, value), |row| {
            let (number, digest, note, time, name) = row.try_into()?;
            Ok((name, Version { number, digest, note, time, status: word(row.get(5)?)? }))
        })
    }

    pub fn save_version(&self, name: &str, version: &Version) -> Result<()> {
        let (Version { number, digest, note, time, .. }, status) = (version, json!(version.status));
        let values = (&self.user, name, number, digest, note, status.as_str(), time);
        self.execute("REPLACE INTO skill_versions VALUES (?, ?, ?, ?, ?, ?, ?)", values).map(drop)
    }

    /// By the skill's name, the latest first.
    pub fn uses(&self) -> Result<HashMap<String, Vec<Use>>> {
        self.uses_between("", "\u{10ffff}")
    }

    pub fn uses_of(&self, name: &str) -> Result<Vec<Use>> {
        Ok(self.uses_between(name, name)?.remove(name).unwrap_or_default())
    }

    fn uses_between(&self, first: &str, last: &str) -> Result<HashMap<String, Vec<Use>>> {
        let sql = "SELECT version, session, request, error, milliseconds, rating, created_at, input, name,
                   EXISTS (SELECT * FROM skill_versions AS later WHERE later.user = skill_uses.user
                           AND later.name = skill_uses.name AND status = 'applied' AND number > version)
                   FROM skill_uses WHERE user = ? AND name BETWEEN ? AND ? ORDER BY id DESC";
        let rows = select(&self.db(), sql, (&self.user, first, last), |row| {
            let (version, session, request, error, milliseconds, rating, time) = row.try_into()?;
            let input = serde_json::from_str(row.get_ref(7)?.as_str()?)?;
            Ok((
                row.get::<_, String>(8)?,
                Use { version, session, request, input, error, milliseconds, rating, time, is_outdated: row.get(9)? },
            ))
        })?;
        let mut all = HashMap::<_, Vec<_>>::new();
        rows.into_iter().for_each(|(name, one)| all.entry(name).or_default().push(one));
        Ok(all)
    }

    pub fn add_use(&self, name: &str, one: &Use) -> Result<()> {
        let Use { version, session, request, input, error, milliseconds, .. } = one;
        self.write(|db| {
            db.execute(
                "INSERT INTO skill_uses VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, NULL, ?)",
                (&self.user, name, version, session, request, input.to_string(), error, milliseconds, now()),
            )?;
            let sql = "DELETE FROM skill_uses WHERE id IN (SELECT id FROM skill_uses
                       WHERE user = ? AND name = ? AND version > 0 ORDER BY id DESC LIMIT -1 OFFSET ?)";
            Ok(db.execute(sql, (&self.user, name, KEPT_USES)).map(drop)?)
        })
    }

    /// Rates a skill's latest run, if it has had one.
    pub fn rate(&self, name: &str, rating: u8) -> Result<bool> {
        let sql = "UPDATE skill_uses SET rating = ?
                   WHERE id = (SELECT max(id) FROM skill_uses WHERE user = ? AND name = ? AND version > 0)";
        Ok(self.execute(sql, (rating, &self.user, name))? == 1)
    }

    pub fn routing_vector(&self, key: i64) -> Result<Option<Vector>> {
        Ok(select(&self.db(), "SELECT numbers FROM routing_vectors WHERE key = ?", [key], first)?.pop())
    }

    pub fn keep_routing_vectors(&self, vectors: &[(i64, Vector)]) -> Result<()> {
        self.write(|db| {
            let mut insert = db.prepare_cached("REPLACE INTO routing_vectors VALUES (?, ?)")?;
            vectors.iter().try_for_each(|(key, vector)| Ok(insert.execute((key, vector)).map(drop)?))
        })
    }

    pub fn clear_routing_vectors(&self) -> Result<()> {
        self.execute("DELETE FROM routing_vectors", []).map(drop)
    }

    /// Drops the uses and the recorded tasks that have a forgotten thing.
    pub fn forget_tasks(&self, finds: &dyn Fn(&str) -> bool) -> Result<()> {
        let sources = [
            (
                "skill_uses",
                "SELECT id, CAST(concat_ws(char(10), request, input, error) AS BLOB) FROM skill_uses WHERE user = ?",
            ),
            ("episodes", "SELECT id, CAST(record AS BLOB) FROM episodes WHERE user = ?"),
            (
                "episodes",
                "SELECT id, CAST(concat_ws(char(10), path, before, after) AS BLOB)
                 FROM episodes JOIN episode_files ON episode = id WHERE user = ?",
            ),
        ];
        self.write(|db| {
            for (table, sql) in sources {
                let rows = select(db, sql, [&self.user], |row| {
                    let text = String::from_utf8_lossy(row.get_ref(1)?.as_bytes()?);
                    Ok((finds(&text) || finds(&text.replace("\\n", "\n"))).then_some(row.get::<_, i64>(0)?))
                })?;
                for id in rows.into_iter().flatten() {
                    db.execute(&format!("DELETE FROM {table} WHERE id = ?"), [id])?;
                    db.execute("DELETE FROM routing_vectors", [])?;
                }
            }
            Ok(())
        })
    }
}
