//! Messages by their meaning. A search counts differing signs over all vectors, and reads only the nearest whole.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::Connection;
use rusqlite::types::{FromSql, FromSqlResult, ToSql, ValueRef};

use super::{Store, first, select, sessions};
use crate::base::protocol::Message;

const BLOCK: i64 = 1024;
const SKETCH_BYTES: usize = 48;

/// A direction, at a signed byte for each dimension.
#[derive(Clone, Debug, PartialEq)]
pub struct Vector(Vec<u8>);

impl Vector {
    pub fn new(numbers: &[f32]) -> Self {
        let scale = 127.0 / numbers.iter().fold(f32::MIN_POSITIVE, |top, x| top.max(x.abs()));
        Self(numbers.iter().map(|x| (x * scale).round() as i8 as u8).collect())
    }

    /// Several, end to end.
    pub(super) fn joined(vectors: &[Vec<f32>]) -> Self {
        Self(vectors.iter().flat_map(|numbers| Self::new(numbers).0).collect())
    }

    pub fn cosine(&self, other: &Self) -> f32 {
        self.nearest(&other.0)
    }

    /// The highest cosine with any of the vectors that lie end to end in `others`.
    pub(super) fn nearest(&self, others: &[u8]) -> f32 {
        let dot = |a: &[u8], b: &[u8]| {
            a.iter().zip(b).map(|(x, y)| i32::from(*x as i8) * i32::from(*y as i8)).sum::<i32>() as f32
        };
        let cosine = |other| dot(&self.0, other) / (dot(&self.0, &self.0) * dot(other, other)).sqrt().max(1.0);
        others.chunks(self.0.len().max(1)).map(cosine).fold(-1.0, f32::max)
    }

    fn sketch(&self) -> [u8; SKETCH_BYTES] {
        let mut bits = [0; SKETCH_BYTES];
        for (byte, numbers) in bits.iter_mut().zip(self.0.chunks(8)) {
            *byte = numbers.iter().fold(0, |byte, number| byte << 1 | number >> 7);
        }
        bits
    }
}

impl ToSql for Vector {
    fn to_sql(&self, place: rusqlite::types::Assign) -> rusqlite::Result<()> {
        self.0.to_sql(place)
    }
}

impl FromSql for Vector {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        Vec::column_result(value).map(Self)
    }
}

/// Gives each message its vector, or takes it away. Either way the message no longer waits for one.
pub(super) fn set(db: &Connection, vectors: BTreeMap<i64, Option<&Vector>>) -> Result<()> {
    for block in Vec::from_iter(vectors).chunk_by(|a, b| a.0 / BLOCK == b.0 / BLOCK) {
        let number = block[0].0 / BLOCK;
        let stored = select(db, "SELECT bits FROM sketches WHERE block = ?", [number], first)?.pop();
        let mut bits: Vec<u8> = stored.unwrap_or_default();
        bits.resize(BLOCK as usize * SKETCH_BYTES, 0);
        for (id, vector) in block {
            let waited = db.prepare_cached("DELETE FROM unembedded WHERE message = ?")?.execute([id])? > 0;
            match vector {
                // Another process has embedded or deleted it meanwhile.
                Some(_) if !waited => continue,
                Some(vector) => db.prepare_cached("REPLACE INTO vectors VALUES (?, ?)")?.execute((id, vector))?,
                None => db.prepare_cached("DELETE FROM vectors WHERE message = ?")?.execute([id])?,
            };
            bits.as_chunks_mut().0[(id % BLOCK) as usize] = vector.map_or([0; SKETCH_BYTES], Vector::sketch);
        }
        db.prepare_cached("REPLACE INTO sketches VALUES (?, ?)")?.execute((number, bits))?;
    }
    Ok(())
}

fn embedder(db: &Connection) -> Result<Option<String>> {
    Ok(select(db, "SELECT value FROM settings WHERE key = 'embedder'", [], first)?.pop())
}

/// Fails if another process has changed the embedder since `use_embedder`.
pub(super) fn check_embedder(db: &Connection, name: &str) -> Result<()> {
    anyhow::ensure!(
        embedder(db)?.as_deref() == Some(name),
        "another Hestia has changed memory.embedder; restart this one"
    );
    Ok(())
}

impl Store {
    /// Drops any vectors of another embedder, so that they are made again. Says whether there were some.
    pub fn use_embedder(&self, name: &str) -> Result<bool> {
        if embedder(&self.db())?.as_deref() == Some(name) {
            return Ok(false);
        }
        self.write(|db| {
            let dropped = db.execute("INSERT OR IGNORE INTO unembedded SELECT message FROM vectors", [])?;
            db.execute_batch(
                "DELETE FROM vectors; DELETE FROM sketches;
                 UPDATE honcho_profiles SET vector = NULL; UPDATE hindsight SET vector = NULL;
                 UPDATE passage_vectors SET numbers = NULL",
            )?;
            db.execute("REPLACE INTO settings VALUES ('embedder', ?)", [name])?;
            Ok(dropped > 0)
        })
    }

    /// How many messages wait for a vector.
    pub fn waiting(&self) -> Result<usize> {
        Ok(select(&self.db(), "SELECT count(*) FROM unembedded", [], first::<u32>)?[0] as usize)
    }

    /// The latest of them, whoever's they are.
    pub fn unembedded(&self, most: usize) -> Result<Vec<Message>> {
        let sql = "SELECT id, role, content, details FROM unembedded CROSS JOIN messages ON id = message
                   ORDER BY message DESC LIMIT ?";
        select(&self.db(), sql, [most as i64], sessions::message)
    }

    pub fn embed(&self, embedder: &str, messages: &[Message], vectors: &[Vec<f32>]) -> Result<()> {
        let vectors: Vec<_> = vectors.iter().map(|numbers| Vector::new(numbers)).collect();
        self.write(|db| {
            check_embedder(db, embedder)?;
            set(db, messages.iter().zip(&vectors).map(|(message, vector)| (message.id, Some(vector))).collect())
        })
    }

    /// Each message that has a vector, by how many of its signs differ from those of `query`.
    pub fn by_signs(&self, query: &Vector) -> Result<Vec<Vec<i64>>> {
        let words = |bits: &[u8; SKETCH_BYTES]| -> [u64; 6] {
            std::array::from_fn(|at| u64::from_le_bytes(bits.as_chunks().0[at]))
        };
        let (wanted, mut groups) = (words(&query.sketch()), vec![Vec::new(); 8 * SKETCH_BYTES + 1]);
        let db = self.db();
        let mut statement = db.prepare_cached("SELECT block, bits FROM sketches")?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            for (id, bits) in (row.get::<_, i64>(0)? * BLOCK..).zip(row.get_ref(1)?.as_blob()?.as_chunks().0) {
                let own = words(bits);
                if own != [0; 6] {
                    groups[own.iter().zip(wanted).map(|(a, b)| (a ^ b).count_ones()).sum::<u32>() as usize].push(id);
                }
            }
        }
        Ok(groups)
    }

    /// The cosine with `query` of each of the messages that has a vector.
    pub fn cosines(&self, query: &Vector, ids: &[i64]) -> Result<Vec<(i64, f32)>> {
        let sql = "SELECT message, numbers FROM json_each(?) CROSS JOIN vectors ON message = value";
        select(&self.db(), sql, [serde_json::to_string(ids)?], |row| Ok((row.get(0)?, query.cosine(&row.get(1)?))))
    }
}
