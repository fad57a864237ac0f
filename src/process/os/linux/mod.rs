//! Linux: tools are confined by Landlock, their memory is capped, and the kernel kills them when hubcap dies.

mod landlock;
mod seccomp;
mod spawn;
mod usage;

use std::path::{Path, PathBuf};
use std::{fs::File, io, os::fd::AsRawFd};

pub use self::landlock::ruleset;
pub use self::spawn::{Child, KillOnDrop, spawn};
pub use self::usage::{cpu_time, memory_limit, resident_bytes};

/// A path for the socket `name` in `folder`, valid while the returned file is open.
///
/// A socket's path may have only 107 bytes, which the path of the folder alone may exceed.
pub fn socket_path(folder: &Path, name: &str) -> io::Result<(PathBuf, File)> {
    let folder = File::open(folder)?;
    Ok((format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).into(), folder))
}

/// Lets four cores share a malloc arena. By default glibc gives each thread an arena, whose free memory no other
/// thread can use. Call this before any thread starts.
#[allow(unsafe_code)]
pub fn limit_malloc_arenas() {
    #[cfg(target_env = "gnu")]
    if std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        let arenas = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(4));
        // SAFETY: `mallopt` takes two numbers, and no other thread runs yet.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, arenas as libc::c_int) };
    }
}

/// Gives the heap's free pages back to the system. glibc does that by itself only for those at the heap's end.
#[allow(unsafe_code)]
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` takes a number, and locks each arena that it works on.
    unsafe {
        libc::malloc_trim(0);
    }
}
