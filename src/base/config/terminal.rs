//! Where commands run.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    #[default]
    Local,
    Ssh,
    Docker,
    Apptainer,
    Singularity,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Terminal {
    pub backend: Backend,
    /// `[USER@]HOST`, or a name from the user's SSH settings.
    pub host: Option<String>,
    pub port: Option<u16>,
    pub key: Option<String>,
    /// On that host.
    pub folder: Option<String>,
    pub image: Option<String>,
    /// In place of the back end's own, such as podman.
    pub program: Option<String>,
    pub options: Vec<String>,
}

impl Terminal {
    pub fn program(&self) -> String {
        self.program.clone().unwrap_or_else(|| format!("{:?}", self.backend).to_lowercase())
    }

    /// The name of the other machine, if commands go to one.
    pub fn remote(&self) -> Option<&str> {
        self.host.as_deref().filter(|_| self.backend == Backend::Ssh)?.rsplit('@').next()
    }

    pub(super) fn check(&self) -> Result<()> {
        let (key, needed) = if self.backend == Backend::Ssh { ("host", &self.host) } else { ("image", &self.image) };
        let is_given = needed.as_ref().is_some_and(|text| !text.is_empty() && !text.starts_with('-'));
        ensure!(
            self.backend == Backend::Local || is_given,
            "That terminal.backend needs terminal.{key}. Set that first."
        );
        Ok(())
    }
}
