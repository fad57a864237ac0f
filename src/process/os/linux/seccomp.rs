//! The seccomp filter that keeps a tool off the network.
//!
//! Go ignores a proxy for loopback addresses, and Landlock has rules for TCP only since Linux 6.7.

use std::{io, mem::offset_of};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, seccomp_data, sock_filter};

/// Where the lower half of a system call's first argument is.
const FIRST_ARGUMENT: usize = offset_of!(seccomp_data, args) + if cfg!(target_endian = "big") { 4 } else { 0 };

/// Refuses to create any socket but a Unix one, which gpg needs for its agent.
static FILTER: [sock_filter; 6] = [
    instruction(BPF_LD | BPF_W | BPF_ABS, offset_of!(seccomp_data, nr) as u32, 0, 0),
    instruction(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_socket as u32, 0, 3),
    instruction(BPF_LD | BPF_W | BPF_ABS, FIRST_ARGUMENT as u32, 0, 0),
    instruction(BPF_JMP | BPF_JEQ | BPF_K, libc::AF_UNIX as u32, 1, 0),
    instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | libc::ENETUNREACH as u32, 0, 0),
    instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0, 0),
];

/// A comparison skips `if_equal` or `otherwise` instructions.
const fn instruction(code: u32, operand: u32, if_equal: u8, otherwise: u8) -> sock_filter {
    sock_filter { code: code as u16, jt: if_equal, jf: otherwise, k: operand }
}

/// Applies the filter to this process and all that it starts. This neither allocates nor locks.
#[allow(unsafe_code)]
pub fn forbid_network() -> io::Result<()> {
    let program = libc::sock_fprog { len: FILTER.len() as u16, filter: FILTER.as_ptr().cast_mut() };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel only reads the program, and has copied it when the call returns.
    let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
