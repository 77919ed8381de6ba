//! Checks of an installation, each with its fix.

mod checks;
mod share;

use anyhow::Result;
use serde::Serialize;

use crate::app::App;
use crate::base::protocol::{Event, Sink};

pub use share::report;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Hestia works, but less well than it could.
    Warn,
    Fail,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    pub detail: String,
    pub fix: Option<String>,
}

/// What is so, and if that could be better, what to do.
type Finding = (String, Option<String>);

/// Logs in to the chat platform of a name.
pub type Greet = fn(&App, &str) -> Result<()>;

/// With `quick`, only what takes no time and changes nothing.
pub fn examine(app: &Result<App>, quick: bool, greet: Greet, sink: Sink) -> Vec<Check> {
    let app = match app {
        Ok(app) => app,
        Err(error) => {
            let fix = Some("Correct that, or move the file aside. The other checks need it.".into());
            return vec![Check { name: "settings", status: Status::Fail, detail: format!("{error:#}"), fix }];
        }
    };
    let (mask, mut checks) = ((!quick).then(|| app.mask()), Vec::new());
    let platforms: &dyn Fn(&App) -> _ = &|app| checks::platforms(app, greet);
    let last = ("platforms", false, platforms, "`hestia gateway setup PLATFORM --token …` sets it up again.");
    let listed = checks::ALL.iter().map(|(name, is_quick, check, fix)| (*name, *is_quick, check as _, *fix));
    for (done, (name, is_quick, check, fix)) in listed.chain([last]).enumerate() {
        if quick && !is_quick {
            continue;
        }
        if !quick {
            sink(Event::Progress { label: "Checking", done, total: checks::ALL.len() + 1 });
        }
        let (status, detail, fix) = match check(app) {
            Ok((detail, None)) => (Status::Ok, detail, None),
            Ok((detail, fix)) => (Status::Warn, detail, fix),
            Err(error) => (Status::Fail, format!("{error:#}"), Some(fix.to_string())),
        };
        checks.push(Check {
            name,
            status,
            detail: mask.as_ref().map_or(detail.clone(), |mask| mask.sure(&detail)),
            fix,
        });
    }
    checks
}

impl std::fmt::Display for Check {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let mark = match self.status {
            Status::Ok => "✓",
            Status::Warn => "!",
            Status::Fail => "✗",
        };
        write!(out, "{mark} {:12} {}", self.name, self.detail)?;
        self.fix.iter().try_for_each(|fix| write!(out, "\n  {:12} → {fix}", ""))
    }
}
