//! A repository on a Hugging Face hub, through hf-hub.
//!
//! hf-hub's own download to its cache neither resumes nor verifies, and goes through a second client that knows nothing
//! of offline mode. So only its listing and its streams are used, which go through ours.

use std::path::{Component, Path};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::{StreamExt, TryStreamExt};
use hf_hub::repository::RepoTreeEntry;
use hf_hub::{HFClient, HFError, HFRepository, RepoTypeModel};
use reqwest::redirect::{Attempt, Policy};
use url::Url;

use super::{MAX_REDIRECTS, Net, USER_AGENT, is_loopback};

const MAX_LISTED: usize = 100_000;
/// The name of a proxy that has no address, so a request that is sent to it fails with no connection made.
const NOWHERE: &str = "offline.invalid";

#[derive(Debug, thiserror::Error)]
#[error("The hub refused {repository} (HTTP {status}). Check the name; a gated or private repository needs HF_TOKEN.")]
pub struct Refused {
    pub repository: String,
    pub status: u16,
}

#[derive(Clone, Debug)]
pub struct RemoteFile {
    pub commit: String,
    pub path: String,
    pub size: u64,
    /// Git's SHA-1 of the file, or in LFS of the pointer that holds its SHA-256.
    pub oid: String,
    pub in_lfs: bool,
}

pub struct Repository {
    name: String,
    remote: HFRepository<RepoTypeModel>,
    client: reqwest::Client,
    endpoint: Url,
    offline: bool,
    runtime: tokio::runtime::Runtime,
}

fn is_sha1(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Net {
    /// hf-hub finds the token, in `HF_TOKEN` or where `hf auth login` leaves it.
    pub fn repository(&self, endpoint: &str, name: &str) -> Result<Repository> {
        let (endpoint, net) = (self.check(endpoint).context("Check HF_ENDPOINT")?, self.clone());
        let follow = move |attempt: Attempt| match net.check(attempt.url().as_str()) {
            Err(error) => attempt.error(error),
            Ok(_) if attempt.previous().len() > MAX_REDIRECTS => attempt.error("too many redirects"),
            Ok(_) => attempt.follow(),
        };
        let mut client = reqwest::Client::builder()
            .user_agent(USER_AGENT)
            .connect_timeout(Duration::from_secs(20))
            .read_timeout(Duration::from_secs(120))
            .redirect(Policy::custom(follow));
        if self.0.offline {
            // hf-hub follows a listing's link to its next page, whatever the host. This also turns the system's proxy off.
            let net = self.clone();
            let closed = move |url: &Url| (!net.allows(url.as_str())).then(|| format!("http://{NOWHERE}"));
            client = client.proxy(reqwest::Proxy::custom(closed)).resolve_to_addrs(NOWHERE, &[]);
        } else if is_loopback(&endpoint) {
            client = client.no_proxy();
        }
        let client = client.build().context("Cannot set up HTTPS. Check SSL_CERT_FILE")?;
        let hub =
            HFClient::builder().endpoint(endpoint.as_str()).client(client.clone()).retry_max_attempts(2).build()?;
        let (owner, own) = hf_hub::split_id(name);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Repository {
            name: name.to_owned(),
            remote: hub.model(owner, own),
            client,
            endpoint,
            offline: self.0.offline,
            runtime,
        })
    }
}

impl Repository {
    fn explain(&self, error: HFError) -> anyhow::Error {
        let (repository, hub) = (self.name.clone(), self.endpoint.origin().ascii_serialization());
        let status = match error {
            HFError::AuthRequired { .. } => 401,
            HFError::Forbidden { .. } => 403,
            HFError::RepoNotFound { .. } | HFError::RevisionNotFound { .. } | HFError::EntryNotFound { .. } => 404,
            HFError::RateLimited { .. } => 429,
            HFError::Http { context } => context.status.as_u16(),
            HFError::Request { source, .. } if !source.is_decode() => {
                let advice = if self.offline {
                    "Offline, each host that it sends a download to has to be in network.allowed_hosts"
                } else {
                    "Check the connection; behind a proxy, set HTTPS_PROXY and SSL_CERT_FILE"
                };
                return anyhow!(source.without_url()).context(format!("Cannot reach {hub}. {advice}"));
            }
            other => {
                return anyhow!(other)
                    .context(format!("{hub} did not answer as a hub. Check HF_ENDPOINT and any proxy"));
            }
        };
        match status {
            401 | 403 | 404 | 451 => Refused { repository, status }.into(),
            _ => anyhow!("The hub answered HTTP {status} for {repository}. Try again later."),
        }
    }

    /// The files of its main branch's last commit.
    pub fn list(&self) -> Result<Vec<RemoteFile>> {
        let listing = async {
            let commit = self.remote.info().send().await?.sha.filter(|commit| is_sha1(commit));
            let commit = commit.ok_or_else(|| HFError::Other("it names no commit".into()))?;
            let entries = self.remote.list_tree().revision(&commit).recursive(true).limit(MAX_LISTED).send()?;
            Ok((entries.try_collect::<Vec<_>>().await?, commit))
        };
        let (entries, commit) = self.runtime.block_on(listing).map_err(|error| self.explain(error))?;
        let mut files = Vec::new();
        for entry in entries {
            let RepoTreeEntry::File { oid, size, path, lfs, .. } = entry else { continue };
            // Both become names on disk.
            ensure!(
                is_sha1(&oid) && Path::new(&path).components().all(|part| matches!(part, Component::Normal(_))),
                "The hub lists {path:?} under a name or a checksum that no repository can have. Check HF_ENDPOINT."
            );
            files.push(RemoteFile { commit: commit.clone(), path, size, oid, in_lfs: lfs.is_some() });
        }
        Ok(files)
    }

    /// Hands `take` a file's bytes from `from` on, each piece with its offset. A hub that ignores ranges starts at zero.
    pub fn read(&self, file: &RemoteFile, from: u64, mut take: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        let open = async |from: u64| {
            let request = self.remote.download_file_stream().filename(&file.path).revision(&file.commit);
            request.maybe_range((from > 0).then_some(from..file.size)).send().await.map_err(|error| self.explain(error))
        };
        self.runtime.block_on(async {
            if self.offline {
                self.refuse_xet(file).await?;
            }
            let (mut at, (length, mut stream)) = (from, open(from).await?);
            if from > 0 && length != Some(file.size - from) {
                drop(stream);
                (at, stream) = (0, open(0).await?.1);
            }
            while at < file.size {
                let piece = stream.next().await.and_then(Result::ok).context("the connection closed early")?;
                let piece = &piece[..piece.len().min((file.size - at) as usize)];
                take(at, piece)?;
                at += piece.len() as u64;
            }
            Ok(())
        })
    }

    /// Where the hub offers a file over Xet, hf-hub takes it with a client of Xet's own, to hosts that cannot be checked.
    async fn refuse_xet(&self, file: &RemoteFile) -> Result<()> {
        let mut url = self.endpoint.clone();
        let path = format!("{}/resolve/{}/{}", self.name, file.commit, file.path);
        url.path_segments_mut().ok().context("Check HF_ENDPOINT")?.pop_if_empty().extend(path.split('/'));
        let token = std::env::var("HF_TOKEN").ok().filter(|token| !token.is_empty());
        let request = token.iter().fold(self.client.head(url), reqwest::RequestBuilder::bearer_auth);
        let answer = request.send().await.map_err(|error| self.explain(error.into()))?;
        let (repository, status) = (self.name.clone(), answer.status().as_u16());
        ensure!(answer.status().is_success(), Refused { repository, status });
        ensure!(
            !answer.headers().contains_key("x-xet-hash"),
            "The hub serves it over Xet, whose hosts Hestia cannot check while offline. Pull it when online"
        );
        Ok(())
    }
}
