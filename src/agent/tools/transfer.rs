//! Files to and from the other machine on which commands run. Nothing else copies any.

use std::io::{Seek, Write};
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Arguments, ToolContext};
use crate::base::config;
use crate::base::os::quote;
use crate::base::protocol::{Action, Effect, Permit};
use crate::base::text::{one_line, size};
use crate::safety::sandbox::{self, Ending, Printed};

const MOST_BYTES: u64 = 30_000_000;
/// Around the file, since a login or an SDK may print something too.
const MARK: &str = "<hestia-file>";

/// Copy a file from this folder to the machine where commands run.
#[derive(Deserialize, JsonSchema)]
pub struct Upload {
    path: String,
}

/// Copy a file from the machine where commands run to this folder.
#[derive(Deserialize, JsonSchema)]
pub struct Download {
    path: String,
}

fn host(cx: &ToolContext) -> Result<String> {
    Ok(cx.gate.settings().terminal.remote().context("commands run here, so nothing has to be copied")?.to_owned())
}

fn run(script: &str, cx: &ToolContext, permit: &Permit, input: Stdio) -> Result<String> {
    let printed = Printed::keeping(MOST_BYTES as usize);
    let ending = sandbox::run_on(&cx.gate.settings().terminal, script, cx.workspace.root(), permit, input, &printed)?;
    ensure!(ending == Ending::Exited(Some(0)), "{}: {}", ending.cause(permit), one_line(&printed.text(), 300));
    Ok(printed.text())
}

impl Arguments for Upload {
    const NAME: &str = "upload_file";

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        let (cx, to, path) = (cx.clone(), host(cx)?, cx.workspace.resolve(&self.path)?);
        let (name, bytes) = (cx.workspace.relative(&path), path.metadata().ok().filter(|facts| facts.is_file()));
        let bytes = bytes.with_context(|| format!("{name} is no file here"))?.len();
        ensure!(bytes <= MOST_BYTES, "it has {}, and the limit is {}", size(bytes), size(MOST_BYTES));
        let effects = vec![Effect::Transfer { host: to.clone(), path: path.clone(), is_upload: true }];
        let work = move |permit: &Permit| {
            let (mut input, there) = (tempfile::tempfile()?, quote(&format!("./{name}")));
            input.write_all(BASE64_STANDARD.encode(std::fs::read(path)?).as_bytes()).and_then(|()| input.rewind())?;
            let script = format!(
                "mkdir -p \"$(dirname {there})\" && base64 -d > {there}.$$ && [ $(wc -c < {there}.$$) = {bytes} ] && mv {there}.$$ {there}"
            );
            run(&script, &cx, permit, input.into()).map(|_| format!("{name} is now on {to}."))
        };
        Ok(Action { effects, run: Box::new(work) })
    }
}

impl Arguments for Download {
    const NAME: &str = "download_file";

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        let (cx, from, path) = (cx.clone(), host(cx)?, cx.workspace.resolve(&self.path)?);
        let name = cx.workspace.relative(&path);
        let effects = vec![Effect::Transfer { host: from, path: path.clone(), is_upload: false }];
        let work = move |permit: &Permit| {
            let (there, most) = (quote(&format!("./{name}")), size(MOST_BYTES));
            let script = format!(
                "bytes=$(wc -c < {there}) || exit; [ $bytes -le {MOST_BYTES} ] || {{ echo it is over {most}; exit 1; }}; \
                 echo '{MARK}' && base64 < {there} && echo '{MARK}'"
            );
            let printed = run(&script, &cx, permit, Stdio::null())?;
            let [_, coded, _] = printed.split(MARK).collect::<Vec<_>>()[..] else { anyhow::bail!("it broke off") };
            let bytes =
                BASE64_STANDARD.decode(coded.split_whitespace().collect::<String>()).context("it came damaged")?;
            std::fs::create_dir_all(path.parent().unwrap_or(&path))?;
            config::overwrite(&path, &bytes)?;
            Ok(format!("{name} ({}) is now in this folder.", size(bytes.len() as u64)))
        };
        Ok(Action { effects, run: Box::new(work) })
    }
}
