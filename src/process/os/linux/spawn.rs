//! Starts a confined process without copying this one's page tables.
//!
//! The standard library forks as soon as a step must run before `exec`, and a fork takes longer the more memory the
//! hub has. `posix_spawn` avoids that, but has no step for Landlock or resource limits. So this module does what
//! `posix_spawn` does: the child borrows the hub's memory, and the calling thread sleeps until the child has called `exec`.

#![allow(unsafe_code)]

use std::ffi::{CString, OsStr, c_char, c_int, c_void};
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::{ffi::OsStrExt, process::ExitStatusExt};
use std::sync::atomic::{AtomicI32, Ordering};
use std::{mem::MaybeUninit, process::ExitStatus, ptr};

use rustix::process::{Pid, Resource, Signal, WaitOptions, kill_process, waitpid};
use tokio::signal::unix::{self, SignalKind};

use super::seccomp;
use crate::process::child::{Launch, detach_and_limit, lower_limit};

/// The `libc` crate lacks this constant.
const F_SETSIG: c_int = 10;
const LAST_SIGNAL: c_int = 64;
const STACK: usize = 128 << 10;
/// The kernel also counts memory that is mapped and never touched, such as most of each thread's stack.
const UNTOUCHED: u64 = 256 << 20;

/// Kills a process group when dropped, or when this process dies in any way.
///
/// Both ends of a pipe ask the kernel to send the group SIGKILL when the other end closes. Unlike a parent-death
/// signal, this reaches grandchildren, does not depend on the spawning thread, and cannot hit a reused process ID.
pub struct KillOnDrop {
    _pipe: (PipeReader, PipeWriter),
}

/// A process that is killed and reaped on drop.
pub struct Child {
    pid: Pid,
    status: Option<ExitStatus>,
    exits: unix::Signal,
}

impl Child {
    /// `None` once the process has been reaped.
    pub fn id(&self) -> Option<u32> {
        self.status.is_none().then(|| self.pid.as_raw_nonzero().get().unsigned_abs())
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        loop {
            if self.status.is_none() {
                let ended = waitpid(Some(self.pid), WaitOptions::NOHANG)?;
                self.status = ended.map(|(_, status)| ExitStatus::from_raw(status.as_raw()));
            }
            if let Some(status) = self.status {
                return Ok(status);
            }
            self.exits.recv().await.ok_or(io::ErrorKind::Interrupted)?;
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let pid = self.pid;
        // The ID cannot have been reused, because the process has not been reaped.
        if self.status.is_none() && kill_process(pid, Signal::KILL).is_ok() {
            let reap = move || rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
            drop(std::thread::Builder::new().name("reap".into()).spawn(reap));
        }
    }
}

/// All that the child needs, in a form that it can use without allocating.
struct Steps<'a> {
    launch: &'a Launch,
    folder: CString,
    /// These two end with a null pointer.
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    kill_pipe: [RawFd; 2],
    ruleset: Option<RawFd>,
    /// The `errno` of the step that has failed.
    error: AtomicI32,
}

pub fn spawn(launch: Launch, ruleset: Option<OwnedFd>) -> io::Result<(Child, KillOnDrop)> {
    let text = |text: &OsStr| CString::new(text.as_bytes());
    let words = [launch.program.as_os_str()].into_iter().chain(launch.args.iter().map(|word| word.as_os_str()));
    let arguments = words.map(text).collect::<Result<Vec<_>, _>>()?;
    let variables = launch.env.iter().map(|(key, value)| CString::new([key.as_bytes(), value.as_bytes()].join(&b'=')));
    let environment = variables.collect::<Result<Vec<_>, _>>()?;
    let pointers = |all: &[CString]| all.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect::<Vec<_>>();
    let (pipe, exits) = (io::pipe()?, unix::signal(SignalKind::child())?);
    let steps = Steps {
        launch: &launch,
        folder: text(launch.folder.as_os_str())?,
        arguments: pointers(&arguments),
        environment: pointers(&environment),
        kill_pipe: [pipe.0.as_raw_fd(), pipe.1.as_raw_fd()],
        ruleset: ruleset.as_ref().map(AsRawFd::as_raw_fd),
        error: AtomicI32::new(0),
    };
    let child = Child { pid: clone(&steps)?, status: None, exits };
    match steps.error.load(Ordering::Acquire) {
        0 => Ok((child, KillOnDrop { _pipe: pipe })),
        error => Err(io::Error::from_raw_os_error(error)),
    }
}

/// Returns once the child has called `exec` or has exited.
fn clone(steps: &Steps) -> io::Result<Pid> {
    // A stack must be aligned to 16 bytes, and grows down.
    let mut stack = Vec::<u128>::with_capacity(STACK / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end.cast::<c_void>();
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: CLONE_VFORK suspends this thread while the child uses `stack` and `steps`. Signals are blocked meanwhile,
    // so that none of this process's handlers runs in the child. Each set is written before it is read.
    let (pid, error) = unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        let pid = libc::clone(run_child, top, flags, ptr::from_ref(steps).cast_mut().cast());
        let error = io::Error::last_os_error();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        (pid, error)
    };
    Pid::from_raw(pid.max(0)).ok_or(error)
}

extern "C" fn run_child(steps: *mut c_void) -> c_int {
    // SAFETY: `clone` passes its `Steps`, and this is its child.
    unsafe {
        let steps = &*steps.cast::<Steps>();
        let error = confine_and_exec(steps).err().and_then(|error| error.raw_os_error());
        steps.error.store(error.unwrap_or(libc::EINVAL), Ordering::Release);
        libc::_exit(127)
    }
}

/// Returns only if a step fails.
///
/// # Safety
///
/// Only the child may call this. It shares the hub's memory, so it makes only system calls, and neither allocates nor locks.
unsafe fn confine_and_exec(steps: &Steps) -> io::Result<()> {
    let check = |result: c_int| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) };
    // SAFETY: the descriptors and the strings outlive the child's use of them.
    unsafe {
        for signal in 1..=LAST_SIGNAL {
            // This fails for the signals that cannot have a handler.
            libc::signal(signal, libc::SIG_DFL);
        }
        detach_and_limit(steps.launch.file_size)?;
        // Go programs reserve far more address space than they use, so only writable memory is capped.
        lower_limit(Resource::Data, steps.launch.memory.saturating_add(UNTOUCHED))?;
        // Rust's runtime keeps descriptors 0 to 2 open, so none of these has such a number.
        for (file, number) in steps.launch.stdio.iter().zip([0, 1, 2]) {
            check(libc::dup2(file.as_raw_fd(), number))?;
        }
        check(libc::chdir(steps.folder.as_ptr()))?;
        for end in steps.kill_pipe {
            check(libc::fcntl(end, libc::F_SETOWN, -libc::getpid()))?;
            check(libc::fcntl(end, F_SETSIG, libc::SIGKILL))?;
            check(libc::fcntl(end, libc::F_SETFL, libc::O_ASYNC))?;
        }
        let (on, unused): (libc::c_ulong, libc::c_ulong) = (1, 0);
        check(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, unused, unused, unused))?;
        if let Some(ruleset) = steps.ruleset {
            check(libc::syscall(libc::SYS_landlock_restrict_self, ruleset, 0) as c_int)?;
        }
        if steps.launch.is_offline {
            // An emulator may have neither Landlock nor seccomp. Tools run there only if they need not be confined.
            seccomp::forbid_network().or_else(|error| if steps.ruleset.is_some() { Err(error) } else { Ok(()) })?;
        }
        let mut none = MaybeUninit::uninit();
        libc::sigemptyset(none.as_mut_ptr());
        check(libc::sigprocmask(libc::SIG_SETMASK, none.as_ptr(), ptr::null_mut()))?;
        let arguments = steps.arguments.as_ptr();
        check(libc::execve(*arguments, arguments, steps.environment.as_ptr()))
    }
}
