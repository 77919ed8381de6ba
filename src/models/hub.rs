//! A Hugging Face hub: listing a repository, and verified downloads that resume.

use std::fs::{File, OpenOptions};
use std::io::{Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use sha2::Digest;

use crate::net::{Net, Response};
use crate::protocol::{Event, Sink};

/// Attempts in a row that may bring no new bytes before a download is given up.
const ATTEMPTS: u32 = 3;
const MAX_LISTING_PAGES: usize = 100;

#[derive(Clone)]
pub struct Hub {
    pub net: Net,
    pub url: String,
    pub token: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("The hub refused {repository} (HTTP {status}). Check the name; a gated or private repository needs HF_TOKEN.")]
pub struct Refused {
    pub repository: String,
    pub status: u16,
}

#[derive(Clone, Debug, Deserialize)]
pub struct RemoteFile {
    pub path: String,
    #[serde(default)]
    pub size: u64,
    /// Git's SHA-1 of the blob, which is of the content only outside LFS.
    #[serde(default)]
    oid: String,
    lfs: Option<Lfs>,
}

#[derive(Clone, Debug, Deserialize)]
struct Lfs {
    oid: String,
}

impl Hub {
    pub fn from_env(net: Net) -> Self {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let url = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        Self { net, url: url.trim_end_matches('/').to_owned(), token: variable("HF_TOKEN") }
    }

    pub fn is_open(&self) -> bool {
        !self.net.0.offline || self.net.allows(&self.url)
    }

    fn get(&self, repository: &str, url: &str, from_byte: u64) -> Result<Response> {
        let response = self.net.get(url, self.token.as_deref(), from_byte)?;
        match response.status().as_u16() {
            200 | 206 => Ok(response),
            status @ (401 | 403 | 404 | 451) => Err(Refused { repository: repository.to_owned(), status }.into()),
            status => bail!("The hub answered HTTP {status} for {repository}. Try again later."),
        }
    }

    pub fn list(&self, repository: &str) -> Result<Vec<RemoteFile>> {
        let mut url = format!("{}/api/models/{repository}/tree/main?recursive=true", self.url);
        let mut files = Vec::new();
        for _ in 0..MAX_LISTING_PAGES {
            let response = self.get(repository, &url, 0)?;
            let links = response.headers().get("link").and_then(|value| value.to_str().ok()).unwrap_or("");
            let next = links
                .split(',')
                .find(|link| link.contains("rel=\"next\""))
                .and_then(|link| link.split(['<', '>']).nth(1));
            // Only the query is taken from the link, so that the token goes to no other host.
            let next = next.and_then(|link| link.split_once('?')).map(|(_, query)| query.to_owned());
            let page: Vec<RemoteFile> = serde_json::from_reader(std::io::BufReader::new(response.take(1 << 26)))
                .with_context(|| {
                    format!("{} did not answer with a file list. Check HF_ENDPOINT and any proxy", self.url)
                })?;
            files.extend(page);
            let Some(query) = next else { return Ok(files) };
            url = format!("{}/api/models/{repository}/tree/main?{query}", self.url);
        }
        bail!("{repository} has too many files to list. Download the GGUF file yourself and give its path.")
    }

    /// Downloads `file` to `target`, which appears only once its checksum is right.
    pub fn download(&self, repository: &str, file: &RemoteFile, target: &Path, sink: Sink) -> Result<()> {
        if target.metadata().is_ok_and(|found| found.len() == file.size) {
            return Ok(());
        }
        let partial_path = target.with_added_extension("part");
        let mut partial = OpenOptions::new().create(true).read(true).append(true).open(&partial_path)?;
        if partial.metadata()?.len() > file.size {
            partial.set_len(0)?;
        }
        let (mut failures, mut furthest) = (0, 0);
        while partial.metadata()?.len() < file.size {
            let result = self.fetch_rest(repository, file, &mut partial, sink);
            let reached = partial.metadata()?.len();
            failures = if reached > furthest { 0 } else { failures + 1 };
            furthest = furthest.max(reached);
            match result {
                Err(error) if error.is::<Refused>() => return Err(error),
                Err(error) if failures == ATTEMPTS => {
                    return Err(error.context(format!("{} did not arrive whole. Pull again to resume", file.path)));
                }
                _ => std::thread::sleep(std::time::Duration::from_millis(300) * failures),
            }
        }
        if !is_intact(file, &mut partial)? {
            std::fs::remove_file(&partial_path)?;
            bail!("{} does not match the hub's checksum, so it was discarded. Pull again.", file.path);
        }
        partial.sync_all()?;
        Ok(std::fs::rename(partial_path, target)?)
    }

    fn fetch_rest(&self, repository: &str, file: &RemoteFile, partial: &mut File, sink: Sink) -> Result<()> {
        let mut done = partial.metadata()?.len();
        let path = file.path.replace('%', "%25").replace('#', "%23").replace('?', "%3F");
        let response = self.get(repository, &format!("{}/{repository}/resolve/main/{path}", self.url), done)?;
        if response.status() != 206 {
            partial.set_len(0)?;
            done = 0;
        }
        let mut body = response.take(file.size - done);
        let mut buffer = vec![0; 1 << 20];
        while done < file.size {
            let length = body.read(&mut buffer)?;
            ensure!(length > 0, "the connection closed early");
            partial
                .write_all(&buffer[..length])
                .context("Cannot write it. Free some disk space, or set HESTIA_MODELS to another disk")?;
            done += length as u64;
            sink(Event::Transfer { label: file.path.clone(), done, total: file.size });
        }
        Ok(())
    }
}

fn is_intact(remote: &RemoteFile, file: &mut File) -> Result<bool> {
    fn digest<D: Digest>(prefix: &str, file: &mut File) -> Result<String> {
        let (mut hasher, mut buffer) = (D::new_with_prefix(prefix), vec![0; 1 << 20]);
        file.rewind()?;
        while let length @ 1.. = file.read(&mut buffer)? {
            hasher.update(&buffer[..length]);
        }
        Ok(hex::encode(hasher.finalize()))
    }
    Ok(match &remote.lfs {
        Some(lfs) => digest::<sha2::Sha256>("", file)? == lfs.oid,
        None => digest::<sha1::Sha1>(&format!("blob {}\0", remote.size), file)? == remote.oid,
    })
}
