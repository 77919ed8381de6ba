//! Landlock for files and seccomp for the network.

use std::collections::BTreeMap;
use std::io::Error;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use landlock::{ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope, path_beneath_rules};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::attributes;
use crate::base::protocol::Access;

const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// Version 3, for this process.
const CAPABILITIES_HEADER: [u32; 2] = [0x2008_0522, 0];
/// CHOWN, DAC_OVERRIDE and FOWNER. With its other capabilities, root could read Hestia's own environment.
const ROOT_KEEPS: u32 = 0b1011;

pub fn confined(mut command: Command, access: &Access) -> Result<Command> {
    let files = (!access.unconfined).then(|| file_rules(access)).transpose()?;
    let calls = (!access.network).then(call_filter).transpose()?;
    let is_guarded = !access.unconfined && attributes::can_be_guarded();
    let attributes = is_guarded
        .then(|| attributes::guard(access.writable.iter().chain(&access.cache).cloned().collect()))
        .transpose()?;
    let restrict = move || {
        attributes.iter().try_for_each(|guard| guard())?;
        if let Some(rules) = &files {
            // Effective, permitted and inheritable capabilities, in two halves.
            let kept: [u32; 6] = [ROOT_KEEPS, ROOT_KEEPS, 0, 0, 0, 0];
            // SAFETY: the arrays are laid out as `capset` wants them and outlive it, and the descriptor is open.
            let failed = unsafe {
                libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0
                    || libc::syscall(libc::SYS_capset, CAPABILITIES_HEADER.as_ptr(), kept.as_ptr()) != 0
                        && libc::syscall(libc::SYS_capset, CAPABILITIES_HEADER.as_ptr(), [0u32; 6].as_ptr()) != 0
                    || libc::syscall(libc::SYS_landlock_restrict_self, rules.as_raw_fd(), 0) != 0
            };
            if failed {
                return Err(Error::last_os_error());
            }
        }
        calls.iter().try_for_each(|filter| seccompiler::apply_filter(filter).map_err(|_| Error::last_os_error()))
    };
    // SAFETY: the closure only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(restrict) };
    Ok(command)
}

/// The fewest paths that cover all of `path` but `hidden`. Landlock can only allow, so it takes a hidden path's siblings.
fn around(path: &Path, hidden: &[PathBuf], found: &mut Vec<PathBuf>) {
    if !hidden.iter().any(|place| place.starts_with(path)) {
        found.push(path.to_owned());
    } else if !hidden.iter().any(|place| place == path) {
        let entries = std::fs::read_dir(path).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink())) {
            around(&entry.path(), hidden, found);
        }
    }
}

fn file_rules(access: &Access) -> Result<OwnedFd> {
    let (write, mut readable) = (AccessFs::from_write(ABI::V3), Vec::new());
    around(Path::new("/"), &access.hidden, &mut readable);
    readable.extend(access.shown.iter().chain(&access.cache).cloned());
    let rules = Ruleset::default()
        .handle_access(write | AccessFs::ReadFile)?
        .scope(Scope::Signal)?
        .create()?
        .add_rules(path_beneath_rules(readable, AccessFs::ReadFile))?
        .add_rules(path_beneath_rules(
            access.writable.iter().chain(&access.cache),
            write & !(AccessFs::MakeBlock | AccessFs::MakeChar),
        ))?
        .add_rules(path_beneath_rules(DEVICES, AccessFs::WriteFile | AccessFs::Truncate))?;
    Option::from(rules).context("this kernel has no Landlock (Linux 5.13 or later has)")
}

fn call_filter() -> Result<BpfProgram> {
    // No socket of any kind: a Unix socket reaches services, such as Docker, that are not confined.
    // `socketpair` stays, and io_uring goes because it can open sockets too.
    let denied = [libc::SYS_socket, libc::SYS_connect, libc::SYS_io_uring_setup];
    let rules: BTreeMap<_, _> = denied.into_iter().map(|call| (call, Vec::new())).collect();
    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    Ok(SeccompFilter::new(rules, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?.try_into()?)
}
