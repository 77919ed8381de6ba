//! Processes on Windows: PowerShell for the shell, and a Job Object for a process group.

use std::collections::BTreeMap;
use std::io::{Error, PipeReader, PipeWriter, Result};
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::ptr::null;

use parking_lot::Mutex;
use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close};
use windows_sys::Win32::Foundation::{HANDLE, HANDLE_FLAG_INHERIT, INVALID_HANDLE_VALUE, SetHandleInformation};
use windows_sys::Win32::System::Diagnostics::ToolHelp::{
    CreateToolhelp32Snapshot, TH32CS_SNAPTHREAD, THREADENTRY32, Thread32First, Thread32Next,
};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE, JOB_OBJECT_LIMIT_PROCESS_MEMORY,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation, SetInformationJobObject,
    TerminateJobObject,
};
use windows_sys::Win32::System::ProcessStatus::{K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::Threading::{
    CREATE_NO_WINDOW, CREATE_SUSPENDED, GetCurrentProcess, OpenProcess, OpenThread, PROCESS_SET_QUOTA,
    PROCESS_TERMINATE, ResumeThread, THREAD_SUSPEND_RESUME, TerminateProcess,
};

use super::checked;
use crate::base::os::find_program;

pub const PYTHON: &str = "python";
pub(in crate::base::os) const PROGRAM_ENDINGS: [&str; 4] = [".exe", ".cmd", ".bat", ""];
/// The script comes in a variable, so that no command line has to be taken apart.
const OPENING: &str = include_str!("opening.ps1");

/// By the id of its first process. A job ends with its handle, and so with Hestia.
static JOBS: Mutex<BTreeMap<u32, OwnedHandle>> = Mutex::new(BTreeMap::new());

pub fn user() -> Option<(u32, u32)> {
    None
}

pub fn shell(script: &str) -> Command {
    let mut command = Command::new(find_program("pwsh").unwrap_or("powershell.exe".into()));
    command.args(["-NoLogo", "-NoProfile", "-NonInteractive", "-Command", &OPENING.replace('\n', "; ")]);
    command.env("HESTIA_SCRIPT", script).env("PYTHONUTF8", "1");
    command
}

pub fn program(words: &[String]) -> Command {
    let name = words.first().map_or("", String::as_str);
    let mut command = Command::new(find_program(name).unwrap_or(name.into()));
    command.args(words.iter().skip(1)).env("PYTHONUTF8", "1");
    command
}

pub fn with_devtools(words: &[String], (input, output): &(PipeReader, PipeWriter)) -> Result<Command> {
    let (handles, mut command) = ([input.as_raw_handle(), output.as_raw_handle()], program(words));
    for handle in handles {
        // SAFETY: the handle is open.
        checked(unsafe { SetHandleInformation(handle, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT) })?;
    }
    command.arg(format!("--remote-debugging-io-pipes={},{}", handles[0].addr(), handles[1].addr()));
    Ok(command)
}

/// It starts suspended, so that it is in its job before it can start another, and with a console of its own.
pub fn detach(command: &mut Command) {
    command.creation_flags(CREATE_SUSPENDED | CREATE_NO_WINDOW);
}

/// # Safety
///
/// `handle` is what a call has just given, and has no other owner.
unsafe fn owned(handle: HANDLE) -> Result<OwnedHandle> {
    if handle.is_null() || handle == INVALID_HANDLE_VALUE {
        return Err(Error::last_os_error());
    }
    // SAFETY: it is valid, and the caller gives it up.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}

fn job_of(process: HANDLE, flags: u32, memory: usize) -> Result<OwnedHandle> {
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION { ProcessMemoryLimit: memory, ..Default::default() };
    limits.BasicLimitInformation.LimitFlags = flags;
    let (kind, length) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
    // SAFETY: the record is of the kind that is named, and outlives the call.
    unsafe {
        let job = owned(CreateJobObjectW(null(), null()))?;
        checked(SetInformationJobObject(job.as_raw_handle(), kind, (&raw const limits).cast(), length))?;
        checked(AssignProcessToJobObject(job.as_raw_handle(), process)).map(|()| job)
    }
}

fn resume(id: u32) -> Result<()> {
    let mut entry = THREADENTRY32 { dwSize: size_of::<THREADENTRY32>() as u32, ..Default::default() };
    // SAFETY: the entry says how large it is, and each handle is open while it is used.
    unsafe {
        let all = owned(CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0))?;
        checked(Thread32First(all.as_raw_handle(), &raw mut entry))?;
        while entry.th32OwnerProcessID != id {
            checked(Thread32Next(all.as_raw_handle(), &raw mut entry))?;
        }
        let thread = owned(OpenThread(THREAD_SUSPEND_RESUME, 0, entry.th32ThreadID))?;
        checked((ResumeThread(thread.as_raw_handle()) != u32::MAX).into())
    }
}

pub fn begin_group(id: u32) -> Result<()> {
    // SAFETY: it takes no pointers.
    let process = unsafe { owned(OpenProcess(PROCESS_SET_QUOTA | PROCESS_TERMINATE, 0, id)) }?;
    let job = job_of(process.as_raw_handle(), JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE, 0).inspect_err(|_| {
        // SAFETY: the handle is open.
        unsafe { TerminateProcess(process.as_raw_handle(), 1) };
    })?;
    resume(id).map(|()| drop(JOBS.lock().insert(id, job)))
}

pub fn end_group(id: u32) {
    if let Some(job) = JOBS.lock().remove(&id) {
        // SAFETY: the handle is open.
        unsafe { TerminateJobObject(job.as_raw_handle(), 1) };
    }
}

pub fn fatal_signal(_: ExitStatus) -> Option<(i32, bool)> {
    None
}

pub fn limit_own_memory(bytes: u64) {
    // SAFETY: it takes no arguments. The job lasts as long as a process is in it.
    drop(job_of(unsafe { GetCurrentProcess() }, JOB_OBJECT_LIMIT_PROCESS_MEMORY, bytes as usize));
}

pub fn own_peak() -> u64 {
    let mut counters = PROCESS_MEMORY_COUNTERS::default();
    // SAFETY: the record is as large as the call is told.
    unsafe { K32GetProcessMemoryInfo(GetCurrentProcess(), &raw mut counters, size_of_val(&counters) as u32) };
    counters.PeakWorkingSetSize as u64
}

pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut pause, mut close) = (ctrl_c()?, ctrl_break()?, ctrl_close()?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = pause.recv() => {}
            _ = close.recv() => {}
        }
    })
}

/// One end of a pipe.
pub fn file_of(end: impl Into<std::os::windows::io::OwnedHandle>) -> std::fs::File {
    end.into().into()
}

/// Commands get a pipe here.
pub fn open_terminal() -> Option<Result<(std::fs::File, std::fs::File)>> {
    None
}

pub fn control_from_input(_: &mut Command) {}

/// Raw mode leaves a console's output as it is.
pub fn keep_line_ends() -> Result<()> {
    Ok(())
}
