//! Messages by their words.

use std::borrow::Cow;

use anyhow::Result;
use rusqlite::Connection;
use unicode_normalization::{UnicodeNormalization, is_nfkc};

use super::{Store, first, select, sessions, vectors};
use crate::base::protocol::{Message, Role};
use crate::base::text::is_cjk;

/// A message, with where and when it was said.
#[derive(Clone, Debug)]
pub struct Entry {
    pub message: Message,
    pub session: String,
    pub title: String,
    pub time: String,
}

/// `text` as the index reads it. Each CJK character is a word, `maxSize` is also "max Size", and C++ is not C.
/// Full-width letters, half-width katakana and ligatures are their ordinary forms.
pub fn searchable(text: &str) -> String {
    let text: Cow<str> = if is_nfkc(text) { text.into() } else { text.nfkc().collect() };
    let (mut out, mut parts) = (String::with_capacity(text.len()), String::new());
    let mut last = ' ';
    for (at, c) in text.char_indices() {
        match c {
            _ if is_cjk(c) => out.extend([' ', c, ' ']),
            '+' if last.is_alphabetic() && text[at..].starts_with("++") => out += "plusplus",
            '#' if matches!(last, 'c' | 'C' | 'f' | 'F') && !text[at + 1..].starts_with(char::is_alphanumeric) => {
                out += "sharp"
            }
            _ => out.push(c),
        }
        last = c;
    }
    for word in out.split(|c: char| !c.is_alphanumeric()) {
        let humps = word
            .char_indices()
            .skip(1)
            .zip(word.chars())
            .filter(|((_, c), last)| last.is_lowercase() && c.is_uppercase());
        let mut start = 0;
        for ((at, _), _) in humps {
            parts.extend([" ", &word[start..at]]);
            start = at;
        }
        if start > 0 {
            parts.extend([" ", &word[start..]]);
        }
    }
    out + &parts
}

pub(super) fn add(db: &Connection, user: &str, id: i64, message: &Message) -> Result<()> {
    // What a search has found must not be found again as something new.
    if message.content.trim().is_empty() || message.role == Role::Tool && message.name == "recall" {
        return Ok(());
    }
    db.prepare_cached("INSERT INTO message_words (rowid, text) VALUES (?, ?)")?
        .execute((id, searchable(&message.content)))?;
    db.prepare_cached("INSERT INTO unembedded VALUES (?)")?.execute([id])?;
    if message.role != Role::Tool && !message.name.is_empty() {
        db.prepare_cached("INSERT OR IGNORE INTO speakers VALUES (?, ?)")?.execute((user, &message.name))?;
    }
    Ok(())
}

/// Indexes anew the messages that have a form which is folded. Format 7 and those before it did not fold.
pub(super) fn fold(db: &Connection) -> Result<()> {
    let mut all = db.prepare("SELECT id, content FROM messages WHERE id IN (SELECT rowid FROM message_words)")?;
    for row in all.query_map([], |row| <(i64, String)>::try_from(row))? {
        if let (id, text) = row?
            && !is_nfkc(&text)
        {
            let sql = "INSERT OR REPLACE INTO message_words (rowid, text) VALUES (?, ?)";
            db.prepare_cached(sql)?.execute((id, searchable(&text)))?;
        }
    }
    Ok(())
}

pub(super) fn remove(db: &Connection, ids: &[i64]) -> Result<()> {
    for id in ids {
        db.prepare_cached("DELETE FROM message_words WHERE rowid = ?")?.execute([id])?;
    }
    vectors::set(db, ids.iter().map(|id| (*id, None)).collect())
}

impl Store {
    /// The id and BM25 score of each message that fits an FTS5 expression. `entries` tells which are the user's.
    pub fn matching(&self, expression: &str) -> Result<Vec<(i64, f32)>> {
        let sql = "SELECT rowid, -bm25(message_words) FROM message_words WHERE message_words MATCH ?";
        select(&self.db(), sql, [expression], |row| Ok(row.try_into()?))
    }

    /// The user's messages among `ids`, in that order.
    pub fn entries(&self, ids: &[i64]) -> Result<Vec<Entry>> {
        let sql = "SELECT m.id, role, content, details, session, title, created_at
                   FROM json_each(?) AS ids CROSS JOIN messages AS m ON m.id = ids.value
                   CROSS JOIN sessions AS s ON s.id = m.session WHERE user = ?";
        select(&self.db(), sql, (serde_json::to_string(ids)?, &self.user), |row| {
            Ok(Entry { message: sessions::message(row)?, session: row.get(4)?, title: row.get(5)?, time: row.get(6)? })
        })
    }

    /// The ids, in order, of the user's messages from one stored time up to another.
    pub fn between(&self, from: &str, before: &str) -> Result<Vec<i64>> {
        let sql = "SELECT m.id FROM messages AS m CROSS JOIN sessions AS s ON s.id = m.session
                   WHERE created_at >= ? AND created_at < ? AND user = ? ORDER BY +m.id";
        select(&self.db(), sql, (from, before, &self.user), first)
    }

    pub fn speakers(&self) -> Result<Vec<String>> {
        select(&self.db(), "SELECT name FROM speakers WHERE user = ?", [&self.user], first)
    }
}
