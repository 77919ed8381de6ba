//! A text file that is written back as it was found: same encoding, line ends and permissions.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::base::protocol::{Action, Effect};
use crate::base::text;

const MAX_BYTES: u64 = 256_000_000;

pub struct TextFile {
    path: PathBuf,
    name: String,
    /// With `\n` for each line end, unless the file mixes kinds.
    pub text: String,
    /// `None` for a file that does not exist yet.
    bytes: Option<Vec<u8>>,
    encoding: &'static Encoding,
    line_end: &'static str,
}

impl TextFile {
    pub fn new(path: PathBuf, name: &str) -> Self {
        Self { path, name: name.to_owned(), text: String::new(), bytes: None, encoding: UTF_8, line_end: "\n" }
    }

    pub fn open(path: PathBuf, name: &str) -> Result<Self> {
        let facts = path.metadata().with_context(|| format!("cannot read {name}"))?;
        ensure!(!facts.is_dir(), "{name} is a folder; list_files shows what is in it");
        ensure!(facts.is_file(), "{name} is a device, pipe or socket, not a file");
        let (length, most) = (text::size(facts.len()), text::size(MAX_BYTES));
        ensure!(
            facts.len() <= MAX_BYTES,
            "{name} is {length}, and file tools take up to {most}; use a terminal command"
        );
        let bytes = std::fs::read(&path).with_context(|| format!("cannot read {name}"))?;
        let (raw, encoding) = text::decode(&bytes)
            .map_err(|error| anyhow::anyhow!("cannot read {name}: {error}; convert it to text first"))?;
        let line_end = match (raw.matches('\n').count(), raw.matches("\r\n").count()) {
            (0, _) if raw.contains('\r') => "\r",
            (all @ 1.., paired) if all == paired => "\r\n",
            _ => "\n",
        };
        let text = if line_end == "\n" { raw } else { raw.replace(line_end, "\n") };
        Ok(Self { text, bytes: Some(bytes), encoding, line_end, ..Self::new(path, name) })
    }

    fn encode(&self, text: &str) -> Option<Vec<u8>> {
        let text = text.replace('\n', self.line_end);
        let old = self.bytes.as_deref().unwrap_or_default();
        let mut bytes = old[..Encoding::for_bom(old).map_or(0, |(_, length)| length)].to_vec();
        // encoding_rs reads UTF-16 but does not write it.
        if [UTF_16LE, UTF_16BE].contains(&self.encoding) {
            bytes.extend(text.encode_utf16().flat_map(if self.encoding == UTF_16LE {
                u16::to_le_bytes
            } else {
                u16::to_be_bytes
            }));
            return Some(bytes);
        }
        let (encoded, _, lossy) = self.encoding.encode(&text);
        bytes.extend(&*encoded);
        (!lossy).then_some(bytes)
    }

    /// The action that gives the file the text `after`, and then says `report`.
    pub fn change(self, after: String, report: String) -> Result<Action> {
        let (name, encoding) = (self.name.clone(), self.encoding.name());
        ensure!(
            self.bytes.is_none() || self.encode(&self.text) == self.bytes,
            "{name} has bytes that are not valid {encoding}, and an edit would damage them"
        );
        let bytes = self.encode(&after).with_context(|| {
            format!("{name} is in {encoding}, which cannot hold the new text; convert it to UTF-8 first")
        })?;
        ensure!(!self.path.metadata().is_ok_and(|facts| facts.permissions().readonly()), "{name} is read-only");
        let before = self.bytes.is_some().then(|| self.text.clone());
        let effects = vec![Effect::Write { path: self.path.clone(), before, after }];
        Ok(Action {
            effects,
            run: Box::new(move |_| {
                self.replace(&bytes).with_context(|| format!("cannot write {name}")).map(|()| report)
            }),
        })
    }

    /// The new file takes the old one's place only once it is whole.
    fn replace(&self, bytes: &[u8]) -> Result<()> {
        ensure!(std::fs::read(&self.path).ok() == self.bytes, "it has just been changed by something else");
        let folder = self.path.parent().context("it has no folder")?;
        std::fs::create_dir_all(folder)?;
        Ok(crate::base::config::overwrite(&self.path, bytes)?)
    }
}
