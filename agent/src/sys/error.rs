use std::path::PathBuf;

use drover_proto::durable::FileError;

#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error("cannot talk to systemd over D-Bus; check that dbus is installed and running")]
    Bus(#[from] zbus::Error),
    #[error("systemd could not {verb} {unit} ({result}): {log}")]
    Job { verb: &'static str, unit: String, result: String, log: String },
    #[error("cannot run {program}")]
    Program { program: String, source: std::io::Error },
    #[error("cannot read the kubelet's configuration in {}: {cause}", path.display())]
    ForeignConfig { path: PathBuf, cause: String },
    #[error(
        "{} is damaged or from a newer agent; install that agent again, or move the file away to give up the node's settings",
        path.display()
    )]
    UnreadableRecord { path: PathBuf, source: serde_json::Error },
    #[error("Drover cannot change this kubelet's settings: {0}")]
    Unsupported(String),
    #[error("the kubelet died: {0}")]
    KubeletDied(String),
    #[error(
        "the kubelet started without Drover's arguments; a drop-in of kubelet.service that sorts later sets ExecStart"
    )]
    Overridden,
    #[error("{path} is busy and stays mounted; find what holds it with `fuser -vm`")]
    Busy { path: String },
    #[error("{} is someone else's file, and Drover will not replace it", .0.display())]
    NotOurs(PathBuf),
    #[error("{program} failed ({status}): {words}")]
    Tool { program: String, status: std::process::ExitStatus, words: String },
    /// What was found on the machine forbids it.
    #[error("{0}")]
    Refused(String),
    #[error(
        "the disk {disk} of {path} is missing or has failed ({cause}); if it is dead, run `drover disk replace`"
    )]
    DiskLost { disk: String, path: String, cause: Box<HostError> },
    #[error(
        "the array of {path} is not mounted ({cause}); a mirror waits 30 s for a late disk, and `drover disks` shows which is missing"
    )]
    ArrayDown { path: String, cause: Box<HostError> },
    #[error("{path} is not mounted: {doubt}")]
    InDoubt { path: String, doubt: String },
    #[error("the container runtime does not answer at {endpoint}: {cause}")]
    Runtime { endpoint: String, cause: String },
    #[error("{0} hangs; look for a frozen or unreachable filesystem")]
    Hangs(String),
    #[error("a thread of the agent failed; see `journalctl -u drover-agent`")]
    Thread,
    #[error("the system gave no random numbers")]
    Random,
    #[error("a task of the agent failed")]
    Task(#[source] tokio::task::JoinError),
    #[error(transparent)]
    Http(reqwest::Error),
    #[error(transparent)]
    File(#[from] FileError),
}

impl From<reqwest::Error> for HostError {
    /// A URL may hold a signature.
    fn from(error: reqwest::Error) -> HostError {
        HostError::Http(error.without_url())
    }
}
