//! Modes, owners, times and extended attributes, which Landlock does not cover.
//!
//! seccomp hands each such call to a thread of Hestia's. That opens the file, sees where it really is, and makes the change itself,
//! so a command cannot swap the file after the check.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, c_int, c_long};
use std::fs::File;
use std::io::{Error, IoSlice, IoSliceMut, Result};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::fs::{Mode, OFlags};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

const MAX_VALUE_BYTES: u64 = 65_536;

/// How a call names its file. The arguments of the change follow.
#[derive(Clone, Copy)]
enum Target {
    Descriptor,
    Path {
        follows: bool,
    },
    /// A folder's descriptor and a path, with the place of any flags.
    At {
        flags: Option<usize>,
    },
}

#[derive(Clone, Copy)]
enum Change {
    Mode,
    Owner,
    /// Two times, each of seconds and then a fraction in units of so many nanoseconds. With 0, there are no fractions.
    Times(i64),
    SetAttribute,
    RemoveAttribute,
    /// A newer form, which libraries do without where the kernel lacks it.
    Unknown,
}

const CALLS: &[(c_long, Target, Change)] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, Target::Path { follows: true }, Change::Mode),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, Target::Path { follows: true }, Change::Owner),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, Target::Path { follows: false }, Change::Owner),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_utime, Target::Path { follows: true }, Change::Times(0)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_utimes, Target::Path { follows: true }, Change::Times(1000)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_futimesat, Target::At { flags: None }, Change::Times(1000)),
    (libc::SYS_fchmod, Target::Descriptor, Change::Mode),
    (libc::SYS_fchmodat, Target::At { flags: None }, Change::Mode),
    (libc::SYS_fchown, Target::Descriptor, Change::Owner),
    (libc::SYS_fchownat, Target::At { flags: Some(4) }, Change::Owner),
    (libc::SYS_utimensat, Target::At { flags: Some(3) }, Change::Times(1)),
    (libc::SYS_setxattr, Target::Path { follows: true }, Change::SetAttribute),
    (libc::SYS_lsetxattr, Target::Path { follows: false }, Change::SetAttribute),
    (libc::SYS_fsetxattr, Target::Descriptor, Change::SetAttribute),
    (libc::SYS_removexattr, Target::Path { follows: true }, Change::RemoveAttribute),
    (libc::SYS_lremovexattr, Target::Path { follows: false }, Change::RemoveAttribute),
    (libc::SYS_fremovexattr, Target::Descriptor, Change::RemoveAttribute),
    (libc::SYS_io_uring_setup, Target::Descriptor, Change::Unknown),
    // fchmodat2, setxattrat, removexattrat and file_setattr have these numbers everywhere.
    (452, Target::At { flags: Some(3) }, Change::Mode),
    (463, Target::Descriptor, Change::Unknown),
    (466, Target::Descriptor, Change::Unknown),
    (469, Target::Descriptor, Change::Unknown),
];

fn checked(result: impl Into<i64>) -> Result<i64> {
    Some(result.into()).filter(|result| *result >= 0).ok_or_else(Error::last_os_error)
}

fn filter() -> anyhow::Result<BpfProgram> {
    let rules: BTreeMap<_, _> = CALLS.iter().map(|(call, ..)| (*call, Vec::new())).collect();
    // seccompiler has no action for this, so another stands in.
    let filter =
        SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Log, std::env::consts::ARCH.try_into()?);
    let mut program: BpfProgram = filter?.try_into()?;
    let stand_ins = program.iter_mut().filter(|step| step.k == libc::SECCOMP_RET_LOG);
    stand_ins.for_each(|step| step.k = libc::SECCOMP_RET_USER_NOTIF);
    Ok(program)
}

/// Puts this thread and all that it starts under the filter. It allocates nothing.
fn listen(program: &BpfProgram) -> Result<OwnedFd> {
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut().cast() };
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: the kernel copies the program, whose steps are laid out as its own, and gives a new descriptor.
    unsafe {
        checked(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))?;
        Ok(OwnedFd::from_raw_fd(checked(libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program))? as c_int))
    }
}

/// A process can have only one listener, and WSL's mirrored network and some containers have taken that place.
pub fn can_be_guarded() -> bool {
    static CAN: LazyLock<bool> = LazyLock::new(|| {
        std::thread::spawn(|| filter().is_ok_and(|program| listen(&program).is_ok())).join().unwrap_or(false)
    });
    *CAN
}

/// Gives what a child has to run between `fork` and `exec`. It can then change attributes only under `writable`.
pub fn guard(writable: Vec<PathBuf>) -> anyhow::Result<impl Fn() -> Result<()> + Send + Sync + use<>> {
    let (program, (ours, theirs)) = (filter()?, UnixStream::pair()?);
    std::thread::Builder::new().name("attributes".into()).spawn(move || serve(&ours, &writable))?;
    Ok(move || {
        let (listener, mut space) = (listen(&program)?, [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let (passed, mut control) = ([listener.as_fd()], SendAncillaryBuffer::new(&mut space));
        control.push(SendAncillaryMessage::ScmRights(&passed));
        rustix::net::sendmsg(&theirs, &[IoSlice::new(b"!")], &mut control, rustix::net::SendFlags::empty())?;
        Ok(())
    })
}

/// Until the last of the command's processes has ended, or at once if it never starts.
fn serve(from: &UnixStream, writable: &[PathBuf]) -> Option<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let receive =
        || rustix::net::recvmsg(from, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC);
    rustix::io::retry_on_intr(receive).ok()?;
    let RecvAncillaryMessage::ScmRights(mut passed) = control.drain().next()? else { return None };
    let listener = passed.next()?;
    loop {
        let mut waiting = libc::pollfd { fd: listener.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: each pointer is to a local of the type that its call takes, and a notice is plain numbers.
        unsafe {
            let mut notice: libc::seccomp_notif = std::mem::zeroed();
            if libc::poll(&raw mut waiting, 1, -1) > 0 && waiting.revents & libc::POLLIN == 0 {
                return None;
            }
            if waiting.revents != 0 && libc::ioctl(waiting.fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut notice) == 0 {
                let error =
                    carry_out(&notice, writable).map_or_else(|it| it.raw_os_error().unwrap_or(libc::EPERM), |()| 0);
                let mut answer = libc::seccomp_notif_resp { id: notice.id, val: 0, error: -error, flags: 0 };
                libc::ioctl(waiting.fd, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer);
            }
        }
    }
}

/// The process that has made a call.
struct Caller {
    folder: PathBuf,
    memory: File,
}

impl Caller {
    fn bytes(&self, at: u64, length: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.memory.read_exact_at(&mut bytes, at).map(|()| bytes)
    }

    fn text(&self, at: u64) -> Result<CString> {
        let mut bytes = [0; libc::PATH_MAX as usize];
        let length = self.memory.read_at(&mut bytes, at)?;
        let text = CStr::from_bytes_until_nul(&bytes[..length]);
        text.map(CStr::to_owned).map_err(|_| Error::from_raw_os_error(libc::ENAMETOOLONG))
    }

    /// What a path means to it, or with no path, a descriptor.
    fn open(&self, base: c_int, path: Option<u64>, follows: bool) -> Result<File> {
        let base =
            if base == libc::AT_FDCWD { self.folder.join("cwd") } else { self.folder.join(format!("fd/{base}")) };
        let path = path.map(|at| self.text(at)).transpose()?;
        let path = path.as_ref().map(|path| Path::new(OsStr::from_bytes(path.to_bytes())));
        let (full, follows) = match path.filter(|path| !path.as_os_str().is_empty()) {
            Some(path) => {
                (path.strip_prefix("/proc/self").map_or(base.join(path), |own| self.folder.join(own)), follows)
            }
            None => (base, true),
        };
        let flags = OFlags::PATH | OFlags::CLOEXEC | if follows { OFlags::empty() } else { OFlags::NOFOLLOW };
        Ok(rustix::fs::open(full, flags, Mode::empty())?.into())
    }

    fn times(&self, at: u64, unit: i64) -> Result<[libc::timespec; 2]> {
        let bytes = self.bytes(at, if unit == 0 { 16 } else { 32 })?;
        let numbers: Vec<_> = bytes.as_chunks().0.iter().map(|number| i64::from_ne_bytes(*number)).collect();
        let (first, second) = numbers.split_at(numbers.len() / 2);
        Ok([first, second].map(|time| libc::timespec {
            tv_sec: time[0],
            tv_nsec: time.get(1).map_or(0, |fraction| fraction.saturating_mul(unit)),
        }))
    }
}

fn carry_out(notice: &libc::seccomp_notif, writable: &[PathBuf]) -> Result<()> {
    let (given, refuse) = (notice.data.args, |code| Err(Error::from_raw_os_error(code)));
    let known = CALLS
        .iter()
        .find(|(call, _, change)| *call == c_long::from(notice.data.nr) && !matches!(change, Change::Unknown));
    let Some(&(_, target, change)) = known else { return refuse(libc::ENOSYS) };
    let folder = PathBuf::from(format!("/proc/{}", notice.pid));
    let caller = Caller { memory: File::open(folder.join("mem"))?, folder };
    let (file, rest) = match target {
        Target::Descriptor => (caller.open(given[0] as c_int, None, true)?, &given[1..]),
        Target::Path { follows } => (caller.open(libc::AT_FDCWD, Some(given[0]), follows)?, &given[1..]),
        Target::At { flags } => {
            let follows = flags.is_none_or(|at| given[at] as c_int & libc::AT_SYMLINK_NOFOLLOW == 0);
            (caller.open(given[0] as c_int, Some(given[1]).filter(|at| *at != 0), follows)?, &given[2..])
        }
    };
    // This name means the very file that is open, a link too.
    let name = format!("/proc/self/fd/{}", file.as_raw_fd());
    let (real, name) = (std::fs::read_link(&name)?, CString::new(name)?);
    let is_nameless = !real.is_absolute() || file.metadata()?.nlink() == 0;
    if !is_nameless && !writable.iter().any(|folder| real.starts_with(folder)) {
        return refuse(libc::EPERM);
    }
    // SAFETY: the texts end in NUL, and each buffer has the length that is given with it.
    checked(unsafe {
        match change {
            Change::Mode => libc::chmod(name.as_ptr(), rest[0] as libc::mode_t),
            Change::Owner => libc::chown(name.as_ptr(), rest[0] as libc::uid_t, rest[1] as libc::gid_t),
            Change::Times(unit) => {
                let times = (rest[0] != 0).then(|| caller.times(rest[0], unit)).transpose()?;
                libc::utimensat(
                    libc::AT_FDCWD,
                    name.as_ptr(),
                    times.as_ref().map_or(std::ptr::null(), |it| it.as_ptr()),
                    0,
                )
            }
            Change::SetAttribute if rest[2] > MAX_VALUE_BYTES => return refuse(libc::E2BIG),
            Change::SetAttribute => {
                let (key, value) = (caller.text(rest[0])?, caller.bytes(rest[1], rest[2])?);
                if key.to_bytes().starts_with(b"security.") || key.to_bytes().starts_with(b"trusted.") {
                    return refuse(libc::EPERM);
                }
                libc::setxattr(name.as_ptr(), key.as_ptr(), value.as_ptr().cast(), value.len(), rest[3] as c_int)
            }
            Change::RemoveAttribute => libc::removexattr(name.as_ptr(), caller.text(rest[0])?.as_ptr()),
            Change::Unknown => return refuse(libc::ENOSYS),
        }
    })
    .map(drop)
}
