//! Running a command on another machine, in a hosted sandbox, or in a container.

use std::path::Path;
use std::process::Stdio;

use anyhow::Result;

use super::hosted;
use super::process::{Ending, Printed, Wiring, run_with};
use crate::base::config::{Backend, Terminal, expand_home};
use crate::base::os::{self, quote};
use crate::base::protocol::{Access, Permit};

/// Around a command that goes through SSH, which by itself leaves it running when the connection ends. `$1` is the command.
const TETHER: &str = "(while kill -0 $PPID; do sleep 1; done; kill -KILL 0) >/dev/null 2>&1 </dev/null & \
    $(command -v bash || echo sh) -c \"$1\"; status=$?; trap '' TERM; kill -TERM 0; exit $status";
const ANY_SHELL: &str = "exec $(command -v bash || echo sh) -c \"$1\"";

fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(String::from).into()
}

fn ssh(settings: &Terminal, script: &str) -> Vec<String> {
    let mut all = words([
        "-T",
        "-o",
        "BatchMode=yes",
        "-o",
        "ConnectTimeout=20",
        "-o",
        "ServerAliveInterval=15",
        "-o",
        "LogLevel=ERROR",
    ]);
    all.extend(settings.port.iter().flat_map(|port| words(["-p", &port.to_string()])));
    all.extend(settings.key.iter().flat_map(|key| words(["-i", &expand_home(key).to_string_lossy()])));
    all.extend(settings.options.iter().cloned());
    // SSH starts in the home folder.
    let folder = settings
        .folder
        .as_deref()
        .map(|folder| folder.strip_prefix("~/").unwrap_or(folder))
        .filter(|folder| *folder != "~");
    let enter = folder.map(|folder| format!("cd -- {} && ", quote(folder))).unwrap_or_default();
    let remote = format!("{enter}exec sh -c {} sh {}", quote(TETHER), quote(script));
    [all, words(["--", settings.host.as_deref().unwrap_or_default(), &remote])].concat()
}

/// The folders that a container gets, each at its own path, with whether it may write there. Outer ones come first.
fn mounts(folder: &Path, access: &Access) -> Vec<(String, bool)> {
    let is_writable = |place: &Path| access.writable.iter().any(|open| place.starts_with(open));
    let places = access.writable.iter().chain(&access.shown).map(|place| place.as_path()).chain([folder]);
    let all: std::collections::BTreeSet<_> =
        places.map(|place| (place.display().to_string(), is_writable(place))).collect();
    all.into_iter().collect()
}

/// What is hidden, and yet lies in a mounted folder.
fn covered<'a>(folder: &'a Path, access: &'a Access) -> impl Iterator<Item = &'a Path> {
    let is_mounted =
        move |place: &&Path| place.starts_with(folder) || access.writable.iter().any(|open| place.starts_with(open));
    access.hidden.iter().map(|place| place.as_path()).filter(is_mounted)
}

/// A container has no drives, so `C:\work` is its `/C/work`.
fn inside(path: &str) -> String {
    let path = os::slashed(Path::new(path));
    if path.starts_with('/') { path } else { format!("/{}", path.replacen(':', "", 1)) }
}

/// An option of `--mount`, which is a line of CSV.
fn mount(source: &str, target: &str, is_writable: bool) -> Vec<String> {
    let field = |key: &str, path: &str| format!("\"{key}={}\"", path.replace('"', "\"\""));
    let option = format!(
        "type=bind,{},{}{}",
        field("source", source),
        field("destination", &inside(target)),
        if is_writable { "" } else { ",readonly" }
    );
    words(["--mount", &option])
}

/// Who a container has to be to own the user's files, going by its engine's `info`. Under a rootless engine that is root.
fn container_user(info: &str) -> String {
    let info: String = info.split_whitespace().collect();
    let (user, group) = os::user().unwrap_or_default();
    let is_rootless = info.contains("\"name=rootless\"") || info.contains("\"rootless\":true");
    if is_rootless { "0:0".into() } else { format!("{user}:{group}") }
}

/// `empty` is a folder with nothing in it.
fn container(
    settings: &Terminal,
    [name, user]: [&str; 2],
    script: &str,
    folder: &Path,
    access: &Access,
    empty: &Path,
) -> Vec<String> {
    let (here, is_docker) = (inside(&folder.to_string_lossy()), settings.backend == Backend::Docker);
    let mut all = match is_docker {
        true => words([
            "run",
            "--rm",
            "-i",
            "--init",
            "--name",
            name,
            "--cap-drop=ALL",
            "--security-opt=no-new-privileges",
            "--workdir",
            &here,
            "--user",
            user,
        ]),
        false => words(["--quiet", "exec", "--containall", "--no-mount", "bind-paths", "--pwd", &here]),
    };
    if !access.network {
        all.extend(if is_docker { words(["--network=none"]) } else { words(["--net", "--network=none"]) });
    }
    all.extend(mounts(folder, access).iter().flat_map(|(path, is_writable)| mount(path, path, *is_writable)));
    for place in covered(folder, access) {
        let nothing = if place.is_dir() { empty } else { Path::new("/dev/null") };
        all.extend(mount(&nothing.to_string_lossy(), &place.to_string_lossy(), false));
    }
    all.extend(settings.options.iter().cloned());
    let image = expand_home(settings.image.as_deref().unwrap_or_default());
    [all, words([&image.to_string_lossy(), "sh", "-c", ANY_SHELL, "sh", script])].concat()
}

/// Like `run_with`, on the back end that the settings name. A container is as closed as the sandbox would be.
pub fn run_on(
    settings: &Terminal,
    script: &str,
    folder: &Path,
    permit: &Permit,
    input: impl Into<Wiring>,
    printed: &Printed,
) -> Result<Ending> {
    if settings.backend == Backend::Local {
        return run_with(os::shell(script), folder, permit, input, printed);
    }
    let (name, empty) = (format!("hestia-{}", crate::base::text::random_id(12)), tempfile::tempdir()?);
    // The launcher is the user's own program, and needs their logins. It hands none of this environment on.
    let access = Access {
        unconfined: true,
        network: true,
        credentials: true,
        withheld: permit.access.withheld.clone(),
        ..Access::default()
    };
    let launch = |arguments: &[String], permit: &Permit, input: Wiring, printed: &Printed| {
        let line: Vec<_> = [settings.program()].iter().chain(arguments).cloned().collect();
        run_with(
            os::program(&line),
            // Python would take a file in the workspace for the SDK.
            if settings.is_hosted() { empty.path() } else { folder },
            &Permit { access: access.clone(), ..permit.clone() },
            input,
            printed,
        )
    };
    let (patient, info) =
        (Permit { time: std::time::Duration::from_secs(30), ..Permit::default() }, Printed::default());
    if settings.backend == Backend::Docker {
        launch(&words(["info", "--format", "{{json .}}"]), &patient, Stdio::null().into(), &info)?;
    }
    let arguments = match settings.backend {
        Backend::Ssh => ssh(settings, script),
        _ if settings.is_hosted() => hosted::running(settings, folder, &name, script, permit.time),
        _ => container(settings, [&name, &container_user(&info.text())], script, folder, &permit.access, empty.path()),
    };
    let ending = launch(&arguments, permit, input.into(), printed)?;
    let ender = match settings.backend {
        Backend::Docker => Some(words(["rm", "--force", &name])),
        _ => settings.is_hosted().then(|| hosted::ending(settings, folder, &name)),
    };
    if let Some(ender) = ender.filter(|_| !matches!(ending, Ending::Exited(Some(_)))) {
        launch(&ender, &patient, Stdio::null().into(), &Printed::default())?;
    }
    Ok(ending)
}

#[test]
fn a_container_is_root_only_where_root_is_the_user() {
    let own = container_user(
        r#"{"SecurityOptions":["name=seccomp,profile=builtin"],"host":{"security":{"rootless":false}}}"#,
    );
    assert!(own.starts_with(&format!("{}:", os::user().unwrap().0)));
    for info in
        [r#"{"SecurityOptions":["name=seccomp","name=rootless"]}"#, r#"{"host": {"security": {"rootless": true}}}"#]
    {
        assert_eq!(container_user(info), "0:0");
    }
}
