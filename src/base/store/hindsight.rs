//! Reviews of finished tasks.

use anyhow::Result;
use serde::Serialize;

use super::{Store, Vector, select};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Review {
    /// Zero until it is saved.
    pub id: i64,
    pub session: String,
    pub task_type: String,
    pub summary: String,
    pub decisions: String,
    pub lesson: String,
    pub risk: String,
    /// From 0 to 1.
    pub importance: f64,
    pub half_life_days: f64,
    pub superseded: bool,
    pub created_at: String,
    #[serde(skip)]
    pub vector: Option<Vector>,
}

impl Store {
    /// The oldest first, superseded ones included.
    pub fn reviews(&self) -> Result<Vec<Review>> {
        let sql =
            "SELECT id, session, task_type, summary, decisions, lesson, risk, importance, half_life_days, superseded,
                   created_at, vector FROM hindsight WHERE user = ? ORDER BY created_at, id";
        select(&self.db(), sql, [&self.user], |row| {
            let (
                id,
                session,
                task_type,
                summary,
                decisions,
                lesson,
                risk,
                importance,
                half_life_days,
                superseded,
                created_at,
                vector,
            ) = row.try_into()?;
            Ok(Review {
                id,
                session,
                task_type,
                summary,
                decisions,
                lesson,
                risk,
                importance,
                half_life_days,
                superseded,
                created_at,
                vector,
            })
        })
    }

    pub fn save_review(&self, review: &Review) -> Result<()> {
        let Review { session, task_type, summary, decisions, lesson, risk, importance, half_life_days, .. } = review;
        let values = (
            Some(review.id).filter(|id| *id > 0),
            &self.user,
            session,
            task_type,
            summary,
            decisions,
            lesson,
            risk,
            importance,
            half_life_days,
            review.superseded,
            &review.created_at,
            &review.vector,
        );
        self.execute("REPLACE INTO hindsight VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values).map(drop)
    }

    pub fn delete_review(&self, id: i64) -> Result<()> {
        self.execute("DELETE FROM hindsight WHERE id = ? AND user = ?", (id, &self.user)).map(drop)
    }
}
