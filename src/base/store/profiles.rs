//! Honcho profiles: what Hestia believes of a user, topic by topic.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Store, Vector, now, select};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    #[default]
    Fact,
    Project,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Profile {
    /// Zero until it is saved.
    pub id: i64,
    pub kind: Subject,
    pub topic: String,
    pub context: String,
    pub belief: String,
    pub intention: String,
    pub sources: Vec<i64>,
    pub last_project_path: String,
    pub noted: bool,
    /// Whether it keeps its place in the notes when they are full.
    pub pinned: bool,
    pub superseded_by: Option<i64>,
    pub updated_at: String,
    #[serde(skip)]
    pub vector: Option<Vector>,
}

impl Store {
    /// The oldest first, superseded ones included.
    pub fn profiles(&self) -> Result<Vec<Profile>> {
        let sql = "SELECT id, topic, context, belief, intention, last_project_path, noted, superseded_by, updated_at,
                   vector, kind, sources, pinned FROM honcho_profiles WHERE user = ? ORDER BY updated_at, id";
        select(&self.db(), sql, [&self.user], |row| {
            let (id, topic, context, belief, intention, last_project_path, noted, superseded_by, updated_at, vector) =
                row.try_into()?;
            let kind = serde_json::from_value(row.get::<_, String>(10)?.into())?;
            let sources = serde_json::from_str(row.get_ref(11)?.as_str()?)?;
            Ok(Profile {
                id,
                kind,
                topic,
                context,
                belief,
                intention,
                sources,
                last_project_path,
                noted,
                pinned: row.get(12)?,
                superseded_by,
                updated_at,
                vector,
            })
        })
    }

    /// Adds or changes a profile, and gives its id. One without a time gets the present.
    pub fn save_profile(&self, profile: &Profile) -> Result<i64> {
        let Profile { topic, context, belief, intention, last_project_path, noted, superseded_by, vector, .. } =
            profile;
        let (id, kind) = (Some(profile.id).filter(|id| *id > 0), json!(profile.kind));
        let time = if profile.updated_at.is_empty() { now() } else { profile.updated_at.clone() };
        let sources = json!(profile.sources).to_string();
        self.write(|db| {
            let values = (
                id,
                &self.user,
                kind.as_str(),
                topic,
                context,
                belief,
                intention,
                sources,
                last_project_path,
                noted,
                superseded_by,
                time,
                vector,
                profile.pinned,
            );
            Ok(db
                .prepare_cached("REPLACE INTO honcho_profiles VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?
                .insert(values)?)
        })
    }

    pub fn delete_profile(&self, id: i64) -> Result<()> {
        self.execute("DELETE FROM honcho_profiles WHERE id = ? AND user = ?", (id, &self.user)).map(drop)
    }
}
