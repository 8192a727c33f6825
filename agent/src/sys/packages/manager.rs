//! What apt and dnf both can do, in the same words.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Output;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use drover_proto::v1::PackageChange;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::sys::error::HostError;
use crate::sys::program;
use crate::sys::tools::Tools;

const LOCK_PATIENCE: Duration = Duration::from_secs(600);
/// A package's script may hang. This is less than a trial allows for its installs.
const LONGEST_RUN: &str = "25m";

/// Each package's versions, and whether each is whole. Only a kernel of rpm's has several.
#[derive(Default, Serialize)]
pub struct Installed(pub BTreeMap<String, BTreeMap<String, bool>>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    pub name: String,
    pub old: Option<String>,
    pub new: Option<String>,
    pub is_security: bool,
    pub is_downgrade: bool,
    /// It is there only for another package's sake.
    pub is_automatic: bool,
}

#[derive(Default)]
pub struct Request {
    /// From the repositories, each with a version or with none.
    pub named: BTreeMap<String, Option<String>>,
    /// With any of these, no repository is used.
    pub files: Vec<PathBuf>,
    /// Each with its version.
    pub removals: Vec<(String, String)>,
}

#[async_trait]
pub trait Manager: Send + Sync {
    async fn installed(&self) -> Result<Installed, HostError>;
    /// Reads the repositories' lists anew.
    async fn refresh(&self) -> Result<(), HostError>;
    /// What an upgrade of everything would do, within the machine's holds, pins and excludes.
    async fn upgrades(&self, only_security: bool) -> Result<Vec<Step>, HostError>;
    /// Each name and version that the repositories have of these.
    async fn available(&self, names: &[&str]) -> Result<BTreeSet<(String, String)>, HostError>;
    async fn simulate(&self, request: &Request) -> Result<Vec<Step>, HostError>;
    /// Into `folder`, with the checks of any install. `are_installed` holds for all or for none.
    async fn download(
        &self,
        packages: &[(&str, &str)],
        are_installed: bool,
        folder: &Path,
    ) -> Result<(), HostError>;
    /// The name and the version of the package in `file`.
    async fn identify(&self, file: &Path) -> Result<(String, String), HostError>;
    /// The paths that it installs, and its scripts.
    async fn contents(&self, file: &Path) -> Result<(Vec<String>, String), HostError>;
    /// Whether an install was cut short, or is under way, in a way that no package shows.
    fn was_interrupted(&self) -> bool {
        false
    }
    /// Clears up after an install that was cut short. `files` replace the packages that it left in part.
    async fn mend(&self, files: &[PathBuf]);
    async fn carry_out(&self, request: &Request, automatic: &[&str]) -> Result<(), HostError>;
    /// Of its files.
    fn extension(&self) -> &'static str;
    /// Where it may have kept the file of an earlier install.
    fn own_copy(&self, _name: &str, _version: &str) -> Option<PathBuf> {
        None
    }
}

impl Installed {
    pub fn has(&self, name: &str, version: &str) -> bool {
        self.0.get(name).is_some_and(|it| it.contains_key(version))
    }

    pub fn version(&self, name: &str) -> Option<&String> {
        self.0.get(name)?.keys().next_back()
    }

    pub fn is_whole(&self) -> bool {
        self.0.values().flat_map(BTreeMap::values).all(|it| *it)
    }

    /// Whether the machine is as the step leaves it.
    pub fn is_after(&self, step: &Step) -> bool {
        let is_whole =
            |version| self.0.get(&step.name).and_then(|it| it.get(version)) == Some(&true);
        step.new.as_ref().is_none_or(is_whole)
            && !step.old.as_ref().is_some_and(|it| self.has(&step.name, it))
    }

    /// The step was begun, and its package is now neither the old one nor the new one.
    pub fn is_within(&self, step: &Step) -> bool {
        self.0.contains_key(&step.name) && !self.is_after(step) && !self.is_after(&step.reversed())
    }
}

impl Step {
    pub fn reversed(&self) -> Step {
        Step { old: self.new.clone(), new: self.old.clone(), ..self.clone() }
    }

    pub fn change(&self) -> PackageChange {
        PackageChange { name: self.name.clone(), old: self.old.clone(), new: self.new.clone() }
    }
}

/// In a language whose words can be read.
pub fn command(tools: &Tools, program: &str) -> Command {
    let mut command = tools.command("timeout");
    command.args(["--kill-after=10", LONGEST_RUN, program]).env("LC_ALL", "C.UTF-8");
    // It would restart the kubelet and the runtime with no look at the pods.
    command.env("NEEDRESTART_SUSPEND", "1").env("APT_LISTCHANGES_FRONTEND", "none");
    command
}

/// What it printed.
pub(super) async fn ask(tools: &Tools, command: &mut Command) -> Result<String, HostError> {
    let ran = program::long_output(command).await?;
    judge(tools, command, &ran)?;
    Ok(String::from_utf8_lossy(&ran.stdout).into_owned())
}

/// In a unit of its own, and after whoever holds a lock. `apt-get update` and dpkg do not wait by themselves.
pub async fn run(tools: &Tools, command: &Command) -> Result<(), HostError> {
    let began = Instant::now();
    loop {
        let ran = program::lasting_output(command).await?;
        let said = String::from_utf8_lossy(&ran.stderr);
        let is_locked = ["Could not get lock", "locked by another process"];
        let is_locked = !ran.status.success() && is_locked.iter().any(|it| said.contains(it));
        if !is_locked || began.elapsed() > LOCK_PATIENCE {
            return judge(tools, command, &ran);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

pub(super) fn judge(tools: &Tools, command: &Command, ran: &Output) -> Result<(), HostError> {
    if ran.status.success() {
        return Ok(());
    }
    let program = command.as_std().get_args().nth(2).unwrap_or_default().to_string_lossy().into();
    let said = String::from_utf8_lossy(&[&ran.stdout[..], &ran.stderr].concat()).into_owned();
    Err(HostError::Tool {
        program,
        status: ran.status,
        words: tools.without_login(cause_in(&said)),
    })
}

/// Both managers tell of their progress at length, and of the cause among that.
fn cause_in(said: &str) -> String {
    let marks =
        ["E: ", "dpkg: error", "subprocess", "Depends:", "Conflicts:", "Breaks:", "rror", "- "];
    let lines = || said.lines().map(str::trim).filter(|it| !it.is_empty());
    let telling = lines().filter(|line| marks.iter().any(|it| line.contains(it)));
    match Vec::from_iter(telling.take(4)).join(" ") {
        none if none.is_empty() => lines().next_back().unwrap_or_default().into(),
        cause => cause,
    }
}
