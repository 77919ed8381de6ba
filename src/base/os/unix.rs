//! Linux and macOS.

use std::ffi::OsStr;
use std::fs::{DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::io::{Error, PipeReader, PipeWriter, Result};
use std::os::fd::FromRawFd;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::ptr::null_mut;

use tokio::signal::unix::{SignalKind, signal};

use super::{Identity, quote};

pub use std::os::unix::fs::symlink;
pub use std::os::unix::net::UnixStream as LocalStream;

pub const PYTHON: &str = "python3";
pub(super) const PROGRAM_ENDINGS: [&str; 1] = [""];
/// The longest path that every system takes for a socket.
const LONGEST_SOCKET: usize = 100;

pub fn mode(facts: &Metadata) -> u32 {
    facts.mode() & 0o7777
}

pub fn set_mode(path: &Path, mode: u32) -> Result<()> {
    std::fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Makes temporary files that have this mode, less the umask.
pub fn temporary(mode: u32) -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.permissions(Permissions::from_mode(mode));
    builder
}

pub fn create_private_folder(path: &Path) -> Result<()> {
    DirBuilder::new().mode(0o700).recursive(true).create(path)
}

/// A file that these create is for its owner alone.
pub fn private_options() -> OpenOptions {
    let mut options = File::options();
    options.mode(0o600);
    options
}

/// Gives a file a second name. `target` may be relative to the link's folder.
pub fn link_file(target: &Path, link: &Path) -> Result<()> {
    symlink(target, link)
}

pub fn identity(_: &Path, facts: &Metadata) -> Identity {
    let times = [facts.mtime(), facts.mtime_nsec(), facts.ctime(), facts.ctime_nsec()];
    Identity { times, device: facts.dev(), number: facts.ino() }
}

/// Takes the pages of a file's map out of this process's memory, until they are next read.
pub fn release_pages(map: &memmap2::Mmap) -> Result<()> {
    // SAFETY: the map is only read, so a page that is dropped comes back the same.
    unsafe { map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) }
}

/// The path whose encoded bytes these are.
pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// A path with no link in it, as this system spells it.
pub fn respelled(path: PathBuf) -> PathBuf {
    path
}

/// The ids of the user and of their group.
pub fn user() -> Option<(u32, u32)> {
    // SAFETY: these take no arguments, and cannot fail.
    Some(unsafe { (libc::geteuid(), libc::getegid()) })
}

pub fn shell(script: &str) -> Command {
    let mut command = Command::new(if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" });
    command.arg("-c").arg(script);
    command
}

fn exec(words: &[String]) -> String {
    words.iter().fold("exec".into(), |line, word| format!("{line} {}", quote(word)))
}

/// A program with its arguments. One that is missing says so in its output.
pub fn program(words: &[String]) -> Command {
    shell(&exec(words))
}

/// Chromium, which reads the commands of DevTools from the first of two pipes and answers into the second.
/// Those have to be made its input and its output as well.
pub fn with_devtools(words: &[String], _: &(PipeReader, PipeWriter)) -> Result<Command> {
    Ok(shell(&format!("{} 3<&0 4>&1 </dev/null >/dev/null", exec(words))))
}

/// A session of its own gives a command a process group to be ended by, and no controlling terminal to type into.
pub fn detach(command: &mut Command) {
    // SAFETY: `setsid` is async-signal-safe.
    unsafe { command.pre_exec(|| if libc::setsid() < 0 { Err(Error::last_os_error()) } else { Ok(()) }) };
}

/// One end of a pipe.
pub fn file_of(end: impl Into<OwnedFd>) -> File {
    end.into().into()
}

/// A new terminal device: the end that is typed into and read, and the one that a command gets.
pub fn open_terminal() -> Option<Result<(File, File)>> {
    let open = || {
        let (mut ours, mut its) = (0, 0);
        // SAFETY: both pointers are to live integers, and the rest may be null.
        if unsafe { libc::openpty(&mut ours, &mut its, null_mut(), null_mut(), null_mut()) } < 0 {
            return Err(Error::last_os_error());
        }
        // SAFETY: both are new, and nothing else owns them.
        let (ours, its) = unsafe { (File::from_raw_fd(ours), File::from_raw_fd(its)) };
        // The copies, unlike these, are not left open in a command.
        Ok((ours.try_clone()?, its.try_clone()?))
    };
    Some(open())
}

/// Makes its input the controlling terminal of a command that is detached. It is hung up on if Hestia is killed.
pub fn control_from_input(command: &mut Command) {
    // SAFETY: `ioctl` is async-signal-safe, and this request takes no pointer.
    unsafe {
        command
            .pre_exec(|| if libc::ioctl(0, libc::TIOCSCTTY as _, 0) < 0 { Err(Error::last_os_error()) } else { Ok(()) })
    };
}

/// Has a line feed go to the start of its line again, on a terminal in raw mode.
pub fn keep_line_ends() -> Result<()> {
    // SAFETY: a `termios` of zeros is valid, and both calls take a pointer to a live one.
    let is_set = unsafe {
        let mut modes: libc::termios = std::mem::zeroed();
        libc::tcgetattr(0, &mut modes) == 0 && {
            modes.c_oflag |= libc::OPOST;
            libc::tcsetattr(0, libc::TCSANOW, &modes) == 0
        }
    };
    if is_set { Ok(()) } else { Err(Error::last_os_error()) }
}

/// To be called once a command that is detached has started.
pub fn begin_group(_: u32) -> Result<()> {
    Ok(())
}

/// Ends a process that is detached, and all that it has started.
pub fn end_group(id: u32) {
    // SAFETY: `kill` takes no pointers, and the group is the one that `setsid` made for this child.
    unsafe { libc::kill(-(id as libc::pid_t), libc::SIGKILL) };
}

/// The signal that has ended a process, and whether it is the one that a lack of memory brings.
pub fn fatal_signal(status: ExitStatus) -> Option<(i32, bool)> {
    status.signal().map(|signal| (signal, signal == libc::SIGKILL))
}

/// Keeps this process from allocating more. It fails only where a lower limit holds already.
pub fn limit_own_memory(bytes: u64) {
    let limit = libc::rlimit { rlim_cur: bytes as _, rlim_max: bytes as _ };
    // SAFETY: the struct outlives the call.
    unsafe { libc::setrlimit(libc::RLIMIT_DATA, &raw const limit) };
}

/// The most memory that this process has had at once.
pub fn own_peak() -> u64 {
    // On Linux, getrusage also counts what the parent had when it started this process.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kilobytes = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
    kilobytes.and_then(|text| text.parse::<u64>().ok()).map(|kilobytes| kilobytes << 10).unwrap_or_else(|| {
        // SAFETY: the struct is plain numbers, which the call fills in. macOS counts in bytes.
        unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_SELF, &raw mut usage);
            usage.ru_maxrss as u64
        }
    })
}

/// Ends when the process is asked to stop, from this call on.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// A socket that only this user can reach. If its path is too long, that is a link to a shorter one.
pub struct LocalListener {
    inner: UnixListener,
}

impl LocalListener {
    /// The folder that it may give has to be kept as long as it is.
    pub fn bind(path: &Path) -> Result<(Self, Option<tempfile::TempDir>)> {
        let is_long = path.as_os_str().len() > LONGEST_SOCKET;
        let elsewhere = is_long.then(|| temporary(0o700).tempdir_in("/tmp")).transpose()?;
        let real = elsewhere.as_ref().map_or(path.to_owned(), |folder| folder.path().join("socket"));
        let inner = UnixListener::bind(&real)?;
        set_mode(&real, 0o600)?;
        is_long.then(|| symlink(&real, path)).transpose()?;
        Ok((Self { inner }, elsewhere))
    }

    pub fn accept(&self) -> Result<LocalStream> {
        Ok(self.inner.accept()?.0)
    }
}

pub fn connect_locally(path: &Path) -> Result<LocalStream> {
    LocalStream::connect(path.read_link().unwrap_or(path.to_owned()))
}
