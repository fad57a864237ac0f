//! Runs one external program, and turns its failure into a message.

use std::ffi::{OsStr, OsString};
use std::os::{fd::OwnedFd, unix::process::ExitStatusExt};
use std::path::{Path, PathBuf};
use std::{fs::File, io, process::ExitStatus, time::Duration};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::{Receiver, Sender};

use super::child::{self, Launch, Stopped};
use super::{concurrency, memory::ToolMemory, os};
use crate::api::Reason;
use crate::error::{Failure, Result};
use crate::util::budget::{self, Shortage, TOOLS};
use crate::util::truncate_middle;

const MIB: u64 = 1 << 20;
const DEADLINE: Duration = Duration::from_secs(60);
const OUTPUT: u64 = 128 * MIB;
const FILE_SIZE: u64 = 512 * MIB;
/// How long the pipes may stay open after the tool and its group have ended.
const PIPE_GRACE: Duration = Duration::from_secs(10);
/// How much of each end of stderr is read into memory.
const STDERR_END: usize = 32 * 1024;
/// How much of stderr a failure shows.
const STDERR_SHOWN: usize = 4000;

/// A program to run. Dropping the future of [`Self::run`] kills it with all its children, as does the hub's death.
#[must_use]
pub struct Tool {
    program: String,
    folder: PathBuf,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    stdin: Vec<u8>,
    stdout: Option<File>,
    deadline: Duration,
    memory: u64,
    file_size: u64,
    output: u64,
    readable: Vec<PathBuf>,
    server: Option<String>,
    is_offline: bool,
    is_repeatable: bool,
}

impl Tool {
    /// `program` is found on the hub's PATH. `folder` is its working directory, HOME and TMPDIR, and all it may write.
    pub fn new(program: &str, folder: &Path) -> Self {
        Self {
            program: program.to_owned(),
            folder: folder.to_owned(),
            args: Vec::new(),
            env: Vec::new(),
            stdin: Vec::new(),
            stdout: None,
            deadline: DEADLINE,
            memory: TOOLS.largest() as u64,
            file_size: FILE_SIZE,
            output: OUTPUT,
            readable: Vec::new(),
            server: None,
            is_offline: false,
            is_repeatable: false,
        }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets an environment variable. Of the hub's own variables, a tool gets only PATH.
    pub fn env(self, key: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.envs([(key, value)])
    }

    pub fn envs(mut self, variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>) -> Self {
        self.env.extend(variables.into_iter().map(|(key, value)| (key.as_ref().into(), value.as_ref().into())));
        self
    }

    pub fn stdin(mut self, input: Vec<u8>) -> Self {
        self.stdin = input;
        self
    }

    /// Sends the output to `file` instead of returning it.
    pub fn stdout(mut self, file: File) -> Self {
        self.stdout = Some(file);
        self
    }

    /// How long the tool may run, not counting the wait for a permit. Default: one minute.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// How many bytes of memory the tool's processes may use. Default, and at most: what the budget allows one tool.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.memory = self.memory.min(bytes);
        self
    }

    /// How large a file the tool may write. Default: 512 MiB.
    pub fn file_size(mut self, bytes: u64) -> Self {
        self.file_size = bytes;
        self
    }

    /// How many bytes the tool may print. Default: 128 MiB.
    pub fn output(mut self, bytes: u64) -> Self {
        self.output = bytes;
        self
    }

    pub fn readable(mut self, path: &Path) -> Self {
        self.readable.push(path.to_owned());
        self
    }

    /// Whether the kernel keeps the tool and its children off the network, loopback included. Default: false.
    pub fn offline(mut self, is_offline: bool) -> Self {
        self.is_offline = is_offline;
        self
    }

    /// Declares that the tool mostly waits for `server`, so that it takes no permit from tools that compute. The runs
    /// for one server get only a share of the permits.
    pub fn waits_for(mut self, server: &str) -> Self {
        self.server = Some(server.to_owned());
        self
    }

    /// Declares that the tool may be stopped and started again when other tools hold the memory that it needs.
    pub fn repeatable(mut self) -> Self {
        self.is_repeatable = true;
        self
    }

    /// Fails with [`Reason::ToolMissing`] unless `program` is installed. Use this for programs that a tool starts.
    pub fn require(program: &str) -> Result<PathBuf> {
        let missing = format!("{program} is not installed: it is not on the hub's PATH");
        child::find(program).ok_or_else(|| Failure::new(Reason::ToolMissing, missing))
    }

    /// Runs the tool and returns its output. A failure has `reason` and the shortened stderr.
    pub async fn run(self, reason: Reason) -> Result<Vec<u8>> {
        self.run_with_stderr(reason).await.map(|(stdout, _)| stdout)
    }

    /// As [`Self::run`], and also returns both ends of stderr.
    pub async fn run_with_stderr(self, reason: Reason) -> Result<(Vec<u8>, String)> {
        let program = Self::require(&self.program)?;
        let ended = concurrency::with_permit(self.server.clone(), Box::pin(self.execute_within_budget(&program))).await;
        let (problem, is_limit) = match ended {
            Ok((status, stdout, stderr)) if status.success() => return Ok((stdout, stderr)),
            Ok((status, _, stderr)) => match self.limit_in(status, &stderr) {
                Some(limit) => (limit, true),
                None => (explain(status, &stderr), false),
            },
            Err(Stopped::Memory(Shortage::Exceeded)) => (self.out_of_memory(), true),
            Err(Stopped::Memory(Shortage::Busy)) => {
                ("was stopped, because other tools hold the memory that it needs (--memory-budget)".into(), false)
            }
            Err(Stopped::Deadline { was_computing }) => {
                (format!("did not finish within {:?} and was stopped", self.deadline), was_computing)
            }
            Err(Stopped::Output) => (format!("printed more than {} MiB and was stopped", self.output / MIB), true),
            Err(Stopped::Render(problem)) => (format!("was stopped: {problem}"), false),
            Err(Stopped::Io(error)) => (format!("could not be run: {error}"), false),
        };
        let message = format!("{} {problem}", self.program);
        if is_limit {
            budget::note_limit(&message);
        }
        Err(Failure::new(reason, message))
    }

    async fn execute_within_budget(&self, program: &Path) -> Result<Ended, Stopped> {
        let mut memory = ToolMemory::reserve(&self.program, self.memory as usize, self.is_repeatable).await;
        loop {
            match self.execute(program, &mut memory).await {
                Err(Stopped::Memory(Shortage::Busy)) if self.is_repeatable => {}
                ended => {
                    memory.finish();
                    return ended;
                }
            }
            memory.wait_for_more().await;
        }
    }

    fn launch(&self, program: &Path, stdio: [OwnedFd; 3]) -> io::Result<Launch> {
        let standard: [(&str, OsString); 7] = [
            ("PATH", std::env::join_paths(&*child::SEARCH_PATH).map_err(io::Error::other)?),
            ("HOME", self.folder.clone().into()),
            ("TMPDIR", self.folder.clone().into()),
            ("LC_ALL", "C".into()),
            ("AWS_EC2_METADATA_DISABLED", "true".into()),
            // Go collects garbage harder near this limit, instead of running into the cap. Threads' stacks count too.
            ("GOMEMLIMIT", (self.memory / 4 * 3).to_string().into()),
            ("GOMAXPROCS", concurrency::cores().to_string().into()),
        ];
        let standard = standard.into_iter().map(|(key, value)| (OsString::from(key), value));
        Ok(Launch {
            program: program.to_owned(),
            args: self.args.clone(),
            env: standard.chain(self.env.iter().cloned()).collect(),
            folder: self.folder.clone(),
            stdio,
            memory: self.memory,
            file_size: self.file_size,
            is_offline: self.is_offline,
        })
    }

    async fn execute(&self, program: &Path, memory: &mut ToolMemory) -> Result<Ended, Stopped> {
        let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let input = if self.stdin.is_empty() { File::open("/dev/null")?.into() } else { OwnedFd::from(stdin.0) };
        let piped = OwnedFd::from(stdout.1);
        let output = self.stdout.as_ref().map(File::try_clone).transpose()?.map_or(piped, OwnedFd::from);
        let launch = self.launch(program, [input, output, stderr.1.into()])?;
        let ruleset = os::ruleset(program, &self.readable, &self.folder).map_err(io::Error::other)?;
        let (mut child, kill_on_drop) = child::spawn(launch, ruleset)?;

        let mut stdin = Sender::from_owned_fd(stdin.1.into())?;
        let feed = async move {
            // A tool may stop reading. Its exit status says whether that is a failure.
            let _ = stdin.write_all(&self.stdin).await;
            Ok(())
        };
        let exit = async move {
            let status = child::wait_within(&mut child, memory, self.deadline).await;
            // Processes that the tool left running would keep the pipes open.
            drop(kill_on_drop);
            status
        };
        let stdout = read_output(Receiver::from_owned_fd(stdout.0.into())?, self.output);
        let stderr = read_ends(Receiver::from_owned_fd(stderr.0.into())?);
        let all = async { tokio::try_join!(exit, stdout, stderr, feed) };
        let all = tokio::time::timeout(self.deadline.saturating_add(PIPE_GRACE), all).await;
        let (status, stdout, stderr, ()) = all.map_err(|_| Stopped::Deadline { was_computing: false })??;
        Ok((status, stdout, stderr))
    }

    /// The limit that has ended a tool, if one has.
    fn limit_in(&self, status: ExitStatus, stderr: &str) -> Option<String> {
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| stderr.contains(phrase));
        // Go follows these messages with a stack dump that tells a user nothing.
        if says(&["runtime: out of memory", "fatal error: out of memory", "runtime: cannot allocate memory"])
            || says(&["fatal: Out of memory", "pthread_create failed"])
            // Go's garbage collector does not check its own allocation, and crashes if the cap has refused it.
            || (stderr.starts_with("SIGSEGV") && says(&["runtime.(*spanQueue)"]))
        {
            return Some(self.out_of_memory());
        }
        if says(&["fatal error: stack overflow"]) {
            return Some("recursed without end and was stopped".to_owned());
        }
        let is_too_large =
            status.signal() == Some(libc::SIGXFSZ) || says(&[&format!("died of signal {}", libc::SIGXFSZ)]);
        is_too_large.then(|| format!("wrote a file of more than {} MiB and was stopped", self.file_size / MIB))
    }

    fn out_of_memory(&self) -> String {
        match self.memory < TOOLS.largest() as u64 {
            true => format!("needed more than {} MiB of memory and was stopped", self.memory / MIB),
            false => format!("was stopped, because it needed more memory than {}", TOOLS.limit()),
        }
    }
}

/// A tool's exit status, output and stderr.
type Ended = (ExitStatus, Vec<u8>, String);

async fn read_output(mut pipe: Receiver, limit: u64) -> Result<Vec<u8>, Stopped> {
    let mut output = Vec::new();
    loop {
        output.reserve(8 << 10);
        match pipe.read_buf(&mut output).await? {
            0 => return Ok(output),
            _ if output.len() as u64 > limit => return Err(Stopped::Output),
            read => budget::charge(read).map_err(Stopped::Render)?,
        }
    }
}

/// Reads the pipe until it closes, and keeps only the first and last part.
async fn read_ends(mut pipe: Receiver) -> Result<String, Stopped> {
    let mut kept = Vec::new();
    while pipe.read_buf(&mut kept).await? > 0 {
        keep_ends(&mut kept);
    }
    Ok(String::from_utf8_lossy(&kept).into_owned())
}

/// Caps a buffer of stderr by dropping its middle.
pub fn keep_ends(stderr: &mut Vec<u8>) {
    if stderr.len() > 3 * STDERR_END {
        stderr.drain(STDERR_END..stderr.len() - STDERR_END);
    }
}

fn explain(status: ExitStatus, stderr: &str) -> String {
    match (stderr.trim(), status.code()) {
        ("", _) => format!("failed with {status}"),
        (stderr, Some(_)) => format!("failed: {}", shorten(stderr)),
        (stderr, None) => format!("failed with {status}: {}", shorten(stderr)),
    }
}

/// Shortens stderr, between lines where possible: half of a credential would no longer be recognised and redacted.
pub fn shorten(text: &str) -> String {
    if text.len() <= STDERR_SHOWN {
        return text.to_owned();
    }
    let head = text[..text.floor_char_boundary(STDERR_SHOWN * 2 / 3)].rsplit_once('\n');
    let tail = text[text.ceil_char_boundary(text.len() - STDERR_SHOWN / 3)..].split_once('\n');
    match (head, tail) {
        (None, None) => truncate_middle(text, STDERR_SHOWN),
        _ => format!("{}\n[lines left out]\n{}", head.unwrap_or_default().0, tail.unwrap_or_default().1),
    }
}
