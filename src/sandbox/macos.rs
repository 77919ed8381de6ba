//! Seatbelt.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Child, Command};

use anyhow::Result;

use super::process::{Prepare, shell};

const PROFILE: &str = r#"(version 1)
(allow default)
(deny network*)
(deny appleevent-send)
(deny lsopen)
(deny file-write*)
(allow file-write* (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))"#;

pub fn spawn_confined(script: &str, writable: &[&Path], prepare: Prepare) -> Result<Child> {
    let mut profile = PROFILE.to_owned();
    let mut command = Command::new("/usr/bin/sandbox-exec");
    for (index, folder) in writable.iter().enumerate() {
        // As a parameter, a folder's name is never read as part of the profile.
        profile += &format!("\n(allow file-write* (subpath (param \"W{index}\")))");
        let mut parameter = OsString::from(format!("W{index}="));
        parameter.push(folder);
        command.arg("-D").arg(parameter);
    }
    let shell = shell(script);
    command.arg("-p").arg(profile).arg(shell.get_program()).args(shell.get_args());
    prepare(&mut command)?;
    Ok(command.spawn()?)
}
