//! Seatbelt.

use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;

use crate::base::protocol::Access;

const FILES: &str = r#"(deny appleevent-send)
(deny lsopen)
(deny file-write*)
(allow file-write* (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))"#;

pub fn confined(inner: Command, access: &Access) -> Result<Command> {
    if access.unconfined && access.network {
        return Ok(inner);
    }
    let mut profile = vec!["(version 1)".to_owned(), "(allow default)".to_owned()];
    profile.extend((!access.network).then(|| "(deny network*)".to_owned()));
    profile.extend((!access.unconfined).then(|| FILES.to_owned()));
    let mut command = Command::new("/usr/bin/sandbox-exec");
    let writable = access.writable.iter().map(|path| ("allow file-write*", path));
    let hidden = access.hidden.iter().map(|path| ("deny file-read-data file-write*", path));
    let shown = access.shown.iter().map(|path| ("allow file-read-data", path));
    let cache = access.cache.iter().map(|path| ("allow file-read-data file-write*", path));
    for (index, (rule, path)) in
        writable.chain(hidden).chain(shown).chain(cache).filter(|_| !access.unconfined).enumerate()
    {
        // As a parameter, a folder's name is never read as part of the profile.
        profile.push(format!("({rule} (subpath (param \"P{index}\")))"));
        let mut parameter = OsString::from(format!("P{index}="));
        parameter.push(path);
        command.arg("-D").arg(parameter);
    }
    command.arg("-p").arg(profile.join("\n")).arg(inner.get_program()).args(inner.get_args());
    Ok(command)
}
