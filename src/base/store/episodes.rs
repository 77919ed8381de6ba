//! Recorded tasks, on which skills are drafted and proved.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Store, select};
use crate::base::protocol::ToolCall;

const KEPT_EPISODES: u32 = 100;
const KEPT_BYTES: u32 = 200_000_000;

/// It is stored as JSON, so fields may only be added.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Episode {
    #[serde(skip)]
    pub id: i64,
    pub session: String,
    pub workspace: String,
    pub request: String,
    pub calls: Vec<RecordedCall>,
    pub answer: String,
    pub succeeded: bool,
    /// Why its files were not kept, if they were not.
    pub unkept: Option<String>,
    /// The skill that made the calls, with its input.
    pub skill: Option<(String, Value)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordedCall {
    pub call: ToolCall,
    pub result: Result<String, String>,
}

#[derive(Clone, Debug, Default)]
pub struct Kept {
    pub mode: u32,
    pub before: Option<Vec<u8>>,
    pub after: Option<Vec<u8>>,
}

/// By their paths in the workspace.
pub type KeptFiles = BTreeMap<String, Kept>;

impl Store {
    /// `message` is the request's id. The oldest episodes make room.
    pub fn add_episode(&self, episode: &Episode, message: i64, files: &KeptFiles) -> Result<()> {
        let record = json!(episode).to_string();
        let sizes = files.values().flat_map(|kept| kept.before.iter().chain(&kept.after)).map(Vec::len);
        let bytes = (record.len() + sizes.sum::<usize>()) as i64;
        self.write(|db| {
            let sql = "INSERT INTO episodes VALUES (NULL, ?, ?, ?, ?, ?)";
            let id = db.prepare_cached(sql)?.insert((&self.user, &episode.session, message, record, bytes))?;
            for (path, Kept { mode, before, after }) in files {
                let values = (id, path, mode, before, before != after, after.as_ref().filter(|_| before != after));
                db.prepare_cached("INSERT INTO episode_files VALUES (?, ?, ?, ?, ?, ?)")?.execute(values)?;
            }
            let sql = "DELETE FROM episodes WHERE id IN (SELECT id FROM (
                         SELECT id, count(*) OVER later AS age, sum(bytes) OVER later AS total
                         FROM episodes WHERE user = ? WINDOW later AS (ORDER BY id DESC)) WHERE age > ? OR total > ?)";
            Ok(db.execute(sql, (&self.user, KEPT_EPISODES, KEPT_BYTES)).map(drop)?)
        })
    }

    /// The latest first.
    pub fn episodes(&self) -> Result<Vec<Episode>> {
        select(&self.db(), "SELECT id, record FROM episodes WHERE user = ? ORDER BY id DESC", [&self.user], |row| {
            Ok(Episode { id: row.get(0)?, ..serde_json::from_str(row.get_ref(1)?.as_str()?)? })
        })
    }

    /// Takes note that the user has found fault with one.
    pub fn fault_episode(&self, id: i64) -> Result<()> {
        let sql = "UPDATE episodes SET record = json_set(record, '$.succeeded', json('false')) WHERE id = ?";
        self.execute(sql, [id]).map(drop)
    }

    pub fn episode_files(&self, id: i64) -> Result<KeptFiles> {
        let sql = "SELECT path, mode, before, iif(changed, after, before) FROM episode_files WHERE episode = ?";
        let rows = select(&self.db(), sql, [id], |row| {
            let (path, mode, before, after) = row.try_into()?;
            Ok((path, Kept { mode, before, after }))
        })?;
        Ok(rows.into_iter().collect())
    }
}
