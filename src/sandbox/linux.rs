//! Landlock for files and seccomp for the network.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Child;

use anyhow::{Result, anyhow, ensure};
use landlock::{ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, Scope, path_beneath_rules};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::process::{Prepare, shell};

const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// Both restrictions bind a thread and its children, so a thread is made to be bound.
pub fn spawn_confined(script: &str, writable: &[&Path], prepare: Prepare) -> Result<Child> {
    let spawn = || {
        let mut command = shell(script);
        prepare(&mut command)?;
        restrict_files(writable)?;
        restrict_calls()?;
        Ok(command.spawn()?)
    };
    std::thread::scope(|scope| scope.spawn(spawn).join()).map_err(|_| anyhow!("its thread failed"))?
}

fn restrict_files(writable: &[&Path]) -> Result<()> {
    let write = AccessFs::from_write(ABI::V3);
    let status = Ruleset::default()
        .handle_access(write)?
        .scope(Scope::Signal)?
        .create()?
        .add_rules(path_beneath_rules(writable, write & !(AccessFs::MakeBlock | AccessFs::MakeChar)))?
        .add_rules(path_beneath_rules(DEVICES, AccessFs::WriteFile | AccessFs::Truncate))?
        .restrict_self()?;
    ensure!(status.ruleset != RulesetStatus::NotEnforced, "this kernel has no Landlock (Linux 5.13 or later has)");
    Ok(())
}

fn restrict_calls() -> Result<()> {
    // No socket of any kind: a Unix socket reaches services, such as Docker, that are not confined.
    // `socketpair` stays, and io_uring goes because it can open sockets too.
    let denied = [libc::SYS_socket, libc::SYS_connect, libc::SYS_io_uring_setup];
    let rules: BTreeMap<_, _> = denied.into_iter().map(|call| (call, Vec::new())).collect();
    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
