//! The end of one unit's journal.

use drover_proto::text::one_line;
use drover_proto::v1::JournalQuery;
use tokio::process::Command;

use crate::sys::error::HostError;
use crate::sys::program;

/// Well within what one message may hold.
const MAX_BYTES: usize = 2 << 20;

pub async fn read(query: &JournalQuery) -> Result<Vec<String>, HostError> {
    let mut command = Command::new("journalctl");
    command.args(["--quiet", "--utc", "--output=short-iso", "--no-hostname"]);
    command.arg(format!("--unit={}", query.unit));
    // Only in reverse do --since and --lines give the newest, in every version.
    command.args(["--reverse", &format!("--lines={}", query.lines)]);
    command.args(query.within_seconds.map(|it| format!("--since=-{it}s")));
    let output = program::output(&mut command).await?;
    program::succeeded(&command, &output)?;
    let mut lines = Vec::new();
    let mut bytes = 0;
    // The later lines of one entry are indented, and keep their order.
    let mut entry_begins = 0;
    for line in String::from_utf8_lossy(&output.stdout).lines().map(one_line) {
        bytes += line.len();
        if bytes > MAX_BYTES {
            break;
        } else if !line.starts_with(' ') {
            entry_begins = lines.len();
        }
        lines.insert(entry_begins, line);
    }
    lines.reverse();
    Ok(lines)
}
