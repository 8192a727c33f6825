//! Runs a machine driver for one call. See `docs/reference/drivers.md`.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use drover_drivers::SHIPPED;
use drover_drivers::protocol::{Action, Reply, Request, UNSUPPORTED};
use drover_proto::durable::{FileError, children};
use drover_proto::text::one_line;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::Semaphore;

use crate::error::Error;

/// Every process of a call has this in its environment, and is found by it.
const MARK: &str = "DROVER_DRIVER_CALL";
const USUAL_FOLDER: &str = "/usr/lib/drover/drivers";
/// Each may be an OpenTofu with a provider of several hundred MiB.
const CONCURRENT_CALLS: usize = 8;
const MAX_OUTPUT: u64 = 16 << 20;
const SHORTEST_SECRET: usize = 4;

pub struct Drivers {
    folder: PathBuf,
    data: PathBuf,
    turns: Semaphore,
}

pub enum Ending {
    Done(Box<Reply>),
    Unsupported,
    Failed { why: String, sold_out: bool },
}

/// The folder that a call works in. With it end all of the call's processes.
struct Call(PathBuf);

impl Call {
    /// A coordinator that was killed may have left the last call running.
    fn begin(folder: PathBuf) -> Result<Call, FileError> {
        let call = Call(folder);
        call.clear();
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&call.0);
        made.map_err(FileError::on("create", &call.0))?;
        Ok(call)
    }

    fn clear(&self) {
        let mark = format!("{MARK}={}", self.0.display());
        let end = |process: &PathBuf| {
            let id = Pid::from_raw(process.file_name()?.to_str()?.parse().ok()?);
            let environment = fs::read(process.join("environ")).ok()?;
            environment.split(|it| *it == 0).find(|it| *it == mark.as_bytes())?;
            kill(id, Signal::SIGKILL).ok()
        };
        // Again, for those that were started meanwhile.
        for _ in 0..100 {
            if children(Path::new("/proc")).filter_map(|it| end(&it)).count() == 0 {
                break;
            }
        }
        drop(fs::remove_dir_all(&self.0));
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.clear();
    }
}

impl Drivers {
    pub fn new(folder: Option<&Path>, data_dir: &Path) -> Drivers {
        let absolute = |it: &Path| std::path::absolute(it).unwrap_or_else(|_| it.into());
        Drivers {
            folder: absolute(folder.unwrap_or(Path::new(USUAL_FOLDER))),
            data: absolute(&data_dir.join("drivers")),
            turns: Semaphore::new(CONCURRENT_CALLS),
        }
    }

    fn command(&self, driver: &str) -> Result<Command, Error> {
        if self.folder.join(driver).is_file() {
            return Ok(Command::new(self.folder.join(driver)));
        } else if !SHIPPED.contains(&driver) {
            return Err(Error::Refused(format!(
                "there is no driver {driver}; use {}, or put a program of that name into {}",
                SHIPPED.join(" or "),
                self.folder.display()
            )));
        }
        // Unlike its path, this outlasts an upgrade of the package.
        let mut own = Command::new("/proc/self/exe");
        own.args(["driver", driver]);
        Ok(own)
    }

    pub fn require(&self, driver: &str) -> Result<(), Error> {
        self.command(driver).map(drop)
    }

    /// Calls with one `subject` end each other. `store` keeps the driver's state.
    pub async fn call<F: Future<Output = Result<(), Error>>>(
        &self,
        (driver, action): (&str, Action),
        subject: &str,
        mut request: Request,
        store: impl Fn(Value) -> F,
    ) -> Result<Ending, Error> {
        let patience = Duration::from_mins(match action {
            Action::Create | Action::Delete => 30,
            Action::Power | Action::List => 10,
            Action::Check => 1,
        });
        // A repair or a plan must not queue behind a large scale-out.
        let _turn = match action {
            Action::Power | Action::Check => None,
            _ => self.turns.acquire().await.ok(),
        };
        let call = Call::begin(self.data.join("calls").join(subject))?;
        (request.drivers, request.cache) =
            (self.folder.clone(), self.data.join("cache").join(driver));
        let mut command = self.command(driver)?;
        command.arg(action.name()).current_dir(&call.0).env(MARK, &call.0).process_group(0);
        // In a file, since a process that outlives the driver would keep a pipe open.
        let log = call.0.join("stderr");
        let stderr = fs::File::create(&log).map_err(FileError::on("create", &log))?;
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr).spawn();
        let mut child = child.map_err(FileError::on("run", &self.folder.join(driver)))?;
        let talk = async {
            let reply = converse(&mut child, &request, store).await?;
            Ok::<_, Error>((
                reply,
                child.wait().await.map_err(FileError::on("wait for", Path::new(driver)))?,
            ))
        };
        let Ok(ended) = tokio::time::timeout(patience, talk).await else {
            let why = format!(
                "the driver {driver} has not ended in {}",
                humantime::format_duration(patience)
            );
            return Ok(Ending::Failed { why, sold_out: false });
        };
        let (reply, status) = ended?;
        Ok(match status.code() {
            Some(0) => Ending::Done(reply.into()),
            Some(code) if code == i32::from(UNSUPPORTED) => Ending::Unsupported,
            _ => {
                let said =
                    String::from_utf8_lossy(&fs::read(&log).unwrap_or_default()).into_owned();
                let said = without_secrets(said, &request);
                let last: Vec<_> = said.trim().lines().rev().take(3).collect();
                let last = Vec::from_iter(last.into_iter().rev()).join(" ");
                let why = if last.is_empty() { status.to_string() } else { one_line(&last) };
                Ending::Failed {
                    why: format!("the driver {driver}: {why}"),
                    sold_out: reply.sold_out,
                }
            }
        })
    }
}

/// Returns the last line that is no state.
async fn converse<F: Future<Output = Result<(), Error>>>(
    child: &mut Child,
    request: &Request,
    store: impl Fn(Value) -> F,
) -> Result<Reply, Error> {
    let mut last = Reply::default();
    let (Some(mut input), Some(output)) = (child.stdin.take(), child.stdout.take()) else {
        return Ok(last);
    };
    // A driver need not read.
    drop(input.write_all(format!("{}\n", serde_json::json!(request)).as_bytes()).await);
    let mut lines = BufReader::new(output.take(MAX_OUTPUT)).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        if line.trim().is_empty() {
            continue;
        }
        let mut reply: Reply = serde_json::from_str(&line).map_err(|_| {
            Error::Refused(
                "the driver has printed a line that is no reply; see docs/reference/drivers.md"
                    .into(),
            )
        })?;
        if let Some(state) = reply.state.take() {
            store(state).await?;
            drop(input.write_all(b"\n").await);
        }
        last = reply;
    }
    Ok(last)
}

/// A tool may quote its credentials or the token in an error.
fn without_secrets(said: String, request: &Request) -> String {
    let token = request
        .user_data
        .split("DROVER_TOKEN=")
        .nth(1)
        .and_then(|it| it.split('\'').find(|it| !it.is_empty()));
    let values = request.credentials.lines().flat_map(|line| {
        let value = |separator| line.split_once(separator).map(|it| it.1);
        [Some(line), value('='), value(':')].into_iter().flatten()
    });
    let mut secrets: Vec<_> =
        values.chain(token).map(|it| it.trim().trim_matches(['"', '\''])).collect();
    secrets.sort_by_key(|it| std::cmp::Reverse(it.len()));
    secrets
        .iter()
        .filter(|it| it.len() >= SHORTEST_SECRET)
        .fold(said, |said, it| said.replace(it, "(hidden)"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_quotes_neither_credentials_nor_the_token() {
        let request = Request {
            credentials: "export KEY=\"hunter2\"\r\nroot:calvin\n".into(),
            user_data: "DROVER_TOKEN='abcd.ef01'\nNODE='a'".into(),
            ..Request::default()
        };
        let said = without_secrets("hunter2, calvin and abcd.ef01 fail".into(), &request);
        assert_eq!(said, "(hidden), (hidden) and (hidden) fail");
    }
}
