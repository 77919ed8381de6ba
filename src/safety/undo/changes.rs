//! What has become of files since a checkpoint, line by line.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::tree::{self, Kind};
use super::{Checkpoints, Record, Recorded, load};
use crate::base::protocol::Shown;
use crate::base::secrets;
use crate::base::text::{count, decode, hunks};

const MOST_FILES: usize = 50;
const MOST_BYTES: u64 = 1_000_000;

/// Whether a file's lines may not be shown.
pub type IsGuarded<'a> = &'a dyn Fn(&Path) -> bool;

fn lines(path: &Path) -> Option<String> {
    path.symlink_metadata().ok().filter(|facts| facts.is_file() && facts.len() <= MOST_BYTES)?;
    Some(decode(&std::fs::read(path).ok()?).ok()?.0.replace("\r\n", "\n"))
}

impl Checkpoints {
    /// By one action.
    pub fn changes_by(&self, recorded: &Recorded, is_guarded: IsGuarded) -> Vec<Shown> {
        self.changes(load(&recorded.path).into_iter(), is_guarded)
    }

    /// Each file that a conversation has changed, from how it first found it to how it is now.
    pub fn changes_in(&self, session: &str, is_guarded: IsGuarded) -> Vec<Shown> {
        let records = self.files("record").into_iter().filter_map(|path| load::<Record>(&path).ok());
        self.changes(records.filter(|record| record.session == session), is_guarded)
    }

    fn changes(&self, records: impl Iterator<Item = Record>, is_guarded: IsGuarded) -> Vec<Shown> {
        let mut first: BTreeMap<PathBuf, Option<u128>> = BTreeMap::new();
        for Record { before, after, .. } in records.filter(|record| record.after.is_some()) {
            let entries =
                before.iter().map(|entry| (entry, true)).chain(after.iter().flatten().map(|entry| (entry, false)));
            for (entry, was_there) in entries.filter(|(entry, _)| entry.state.kind == Kind::File) {
                first.entry(tree::path(&entry.name).to_owned()).or_insert(was_there.then_some(entry.state.hash));
            }
        }
        let shown = |(path, hash): (&PathBuf, &Option<u128>)| {
            let verb = match (hash.is_some(), path.exists()) {
                (false, false) => return None,
                (false, true) => "Created",
                (true, true) => "Changed",
                (true, false) => "Deleted",
            };
            let title = format!("{verb} {}", self.name(path).replace('\n', "␊"));
            let side = |path: Option<PathBuf>| path.map_or(Some(String::new()), |path| lines(&path));
            let sides = side(hash.map(|hash| self.blobs().path(hash))).zip(side(path.exists().then(|| path.clone())));
            match sides.filter(|_| !is_guarded(path) && !secrets::is_named_as_one(path)) {
                Some((before, after)) if before == after && verb == "Changed" => None,
                Some((before, after)) => Some(Shown { title, hunks: hunks(&before, &after), ..Shown::default() }),
                None => Some(Shown { title, ..Shown::default() }),
            }
        };
        let more = first.len().checked_sub(MOST_FILES + 1).map(|more| format!("And {}", count(more + 1, "more file")));
        first
            .iter()
            .take(MOST_FILES)
            .filter_map(shown)
            .chain(more.map(|title| Shown { title, ..Shown::default() }))
            .collect()
    }
}
