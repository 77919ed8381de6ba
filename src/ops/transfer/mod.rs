//! Carrying things in and out: bundles, profiles, and a home of Hermes Agent's.

pub mod bundle;
pub mod hermes;
mod merge;
pub mod profiles;
mod snapshot;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::base::text::size;

/// What an import has done. The counts are by kind.
#[derive(Debug, Default, Serialize)]
pub struct Ledger {
    pub added: BTreeMap<&'static str, usize>,
    pub unchanged: BTreeMap<&'static str, usize>,
    /// Where both sides have a thing, and differ. What was here has stayed.
    pub conflicts: Vec<String>,
    pub not_carried: Vec<String>,
}

impl Ledger {
    fn count(&mut self, kind: &'static str, is_new: bool, number: usize) {
        if number > 0 {
            *if is_new { &mut self.added } else { &mut self.unchanged }.entry(kind).or_default() += number;
        }
    }

    /// A thing that fails is listed, and the rest go on.
    fn attempt<T>(&mut self, what: &str, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.not_carried.push(format!("{what}: {error:#}"))).ok()
    }
}

/// The same id for the same thing, on every import.
fn id_of(key: impl AsRef<[u8]>, length: usize) -> String {
    hex::encode(Sha256::digest(key))[..length].to_owned()
}

fn ensure_room(folder: &Path, bytes: u64) -> Result<()> {
    let free = folder
        .ancestors()
        .find(|folder| folder.exists())
        .and_then(crate::inference::models::free_space)
        .unwrap_or(u64::MAX);
    ensure!(bytes <= free, "That takes {} in {}, and {} is free. Free some", size(bytes), folder.display(), size(free));
    Ok(())
}
