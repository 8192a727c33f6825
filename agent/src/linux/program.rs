//! Runs the system's own tools: by argument vector, never through a shell, and never for ever.

use std::io;
use std::process::{Output, Stdio};
use std::time::Duration;

use tokio::process::Command;

use super::HostError;

const TIMEOUT: Duration = Duration::from_secs(20);

pub async fn output(command: &mut Command) -> Result<Output, HostError> {
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    let run =
        tokio::time::timeout(TIMEOUT, command.stdin(Stdio::null()).kill_on_drop(true).output())
            .await;
    run.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
        .map_err(|source| HostError::Program { program, source })
}

pub async fn stdout(command: &mut Command) -> Result<String, HostError> {
    Ok(String::from_utf8_lossy(&output(command).await?.stdout).into_owned())
}
