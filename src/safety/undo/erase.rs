//! Taking a forgotten thing out of the copies.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::Write;

use anyhow::Result;

use super::tree::{self, Kind};
use super::{Checkpoints, Record, load, save};

impl Checkpoints {
    /// Passes every copy through `redact`, and gives the files whose copies that changes. Undo then brings such a file
    /// back without the thing. A copy that is not UTF-8 text cannot be changed in part, so it goes whole.
    pub fn redact(&self, redact: &dyn Fn(&str) -> String, dry_run: bool) -> Result<BTreeSet<String>> {
        if !self.folder.exists() {
            return Ok(BTreeSet::new());
        }
        let (lock, blobs) = (self.lock()?, self.blobs());
        lock.lock()?;
        let records = self.files("record").into_iter().filter_map(|path| Some((load::<Record>(&path).ok()?, path)));
        let records: Vec<_> = records.collect();
        let files = records.iter().flat_map(|(record, _)| &record.before).filter(|it| it.state.kind == Kind::File);
        let needed: HashSet<_> = files.clone().map(|entry| entry.state.hash).collect();
        let (mut holders, mut successors) = (Vec::new(), HashMap::new());
        for (hash, path, _) in blobs.all().collect::<Vec<_>>() {
            let bytes = std::fs::read(&path)?;
            let text = String::from_utf8_lossy(&bytes);
            let redacted = redact(&text);
            if redacted == text {
                continue;
            }
            if let Some(hash) = hash.filter(|hash| !dry_run && needed.contains(hash) && text.as_bytes() == bytes) {
                let mut draft = tempfile::NamedTempFile::new_in(&blobs.0)?;
                draft.write_all(redacted.as_bytes())?;
                successors.insert(hash, blobs.keep(draft.path(), Kind::File)?.0);
            }
            holders.push((hash, path));
        }
        let held: HashSet<_> = holders.iter().filter_map(|(hash, _)| *hash).collect();
        let names =
            files.filter(|it| held.contains(&it.state.hash)).map(|it| self.name(tree::path(&it.name))).collect();
        if dry_run {
            return Ok(names);
        }
        // What a later undo brings back is what an earlier turn then has to find.
        let mut brought_back = HashSet::new();
        for (mut record, path) in records.into_iter().rev() {
            let mut is_changed = false;
            for entry in record.after.iter_mut().flatten() {
                if brought_back.remove(&(entry.name.clone(), entry.state.hash)) {
                    (entry.state.hash, is_changed) = (successors[&entry.state.hash], true);
                }
            }
            for entry in &mut record.before {
                if let Some(successor) = successors.get(&entry.state.hash) {
                    brought_back.insert((entry.name.clone(), entry.state.hash));
                    (entry.state.hash, is_changed) = (*successor, true);
                }
            }
            is_changed.then(|| save(&path, &record)).transpose()?;
        }
        holders.into_iter().try_for_each(|(_, path)| std::fs::remove_file(path))?;
        Ok(names)
    }
}
