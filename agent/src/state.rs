//! What the agent stores. `join` writes the identity, `hold` the hold, and the daemon the trial.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use drover_engine::Time;
use drover_engine::message::{Generation, Version};
use drover_engine::trial::Ledger;
use drover_proto::credentials::{self, CredentialError, Credentials};
use drover_proto::durable::{self, FileError};
use drover_proto::v1::Member;
use drover_spec::{Digest, NodeConfig};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const FOLDER: &str = "/var/lib/drover-agent";
const FORMAT: u32 = 1;
const SAVE_PATIENCE: Duration = Duration::from_secs(10);
const IDENTITY: &str = "identity.json";
const TRIAL: &str = "trial.json";
const RESULTS: &str = "results.json";
/// Names an enrollment whose node was removed.
const REMOVED: &str = "removed";
const HOLD: &str = "hold.json";
const BOOT: &str = "boot.json";
const STOP_PATIENCE: Duration = Duration::from_secs(2);
const PENDING_KEY: &str = "pending.key";

#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub node: String,
    /// Tells a clone of this disk from the machine that enrolled.
    pub hostname: String,
    pub coordinator: String,
    /// Where this enrollment's generations start.
    pub generation: Generation,
    pub credentials: Credentials,
}

impl Identity {
    /// Every enrollment has its own key, and renewals keep it.
    pub fn enrollment(&self) -> Digest {
        Digest::of(self.credentials.key.as_bytes())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// The enrollment that the ledger's generation belongs to.
    pub enrollment: Digest,
    pub ledger: Ledger,
    pub confirmed: NodeConfig,
    pub candidate: Option<NodeConfig>,
    /// A change whose revert could not be finished. It is tried again in place of the repair.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<NodeConfig>,
    /// A person is at work on the machine, so drift is left alone.
    pub in_maintenance: bool,
    /// Set if that is a hold, which ends even with no coordinator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maintenance_ends: Option<Time>,
}

impl Trial {
    pub fn leaves_drift_alone(&self) -> bool {
        self.in_maintenance && self.maintenance_ends.is_none_or(|it| drover_proto::now() < it)
    }

    pub fn first(identity: &Identity, confirmed: NodeConfig) -> Trial {
        let ledger =
            Ledger::new(identity.generation, Version { revision: 0, config: confirmed.digest() });
        Trial {
            enrollment: identity.enrollment(),
            ledger,
            confirmed,
            candidate: None,
            unfinished: None,
            in_maintenance: false,
            maintenance_ends: None,
        }
    }
}

/// Tells a machine that someone has rebooted from one that has crashed.
#[derive(Serialize, Deserialize)]
struct Boot {
    id: String,
    followed_a_crash: bool,
    agent_was_stopped: bool,
}

/// How an errand with a key ended.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct KeptResult {
    pub key: String,
    pub error: String,
    pub members: Vec<Member>,
}

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error("this machine is not enrolled; run `drover-agent join` first")]
    NotEnrolled,
    #[error("another drover-agent is already running on this machine")]
    Locked,
    #[error("{} has format {found}, and this agent reads up to {FORMAT}; install the newer agent again", path.display())]
    Newer { path: PathBuf, found: u32 },
    #[error("{} is damaged; move it away and run `drover-agent join` with a `--replace` token", path.display())]
    Damaged { path: PathBuf, source: serde_json::Error },
    #[error("a write in {} hangs; check that filesystem", .0.display())]
    Hangs(PathBuf),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Key(#[from] CredentialError),
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    state: T,
}

/// Where the state files are kept.
pub trait Disk: Send + Sync {
    fn read(&self, path: &Path) -> Result<Option<String>, FileError>;
    fn write(&self, path: &Path, content: &[u8]) -> Result<(), FileError>;
    fn remove(&self, path: &Path) -> Result<(), FileError>;
}

struct RealDisk;

impl Disk for RealDisk {
    fn read(&self, path: &Path) -> Result<Option<String>, FileError> {
        durable::read(path)
    }

    fn write(&self, path: &Path, content: &[u8]) -> Result<(), FileError> {
        path.parent().map_or(Ok(()), durable::create_private_folder)?;
        durable::write(path, content, durable::PRIVATE).map(drop)
    }

    fn remove(&self, path: &Path) -> Result<(), FileError> {
        durable::remove(path).map(drop)
    }
}

#[derive(Clone)]
pub struct StateFolder {
    folder: PathBuf,
    disk: Arc<dyn Disk>,
    writing: Arc<tokio::sync::Mutex<()>>,
}

impl StateFolder {
    pub fn new(folder: &Path) -> StateFolder {
        StateFolder::on(Arc::new(RealDisk), folder)
    }

    pub fn on(disk: Arc<dyn Disk>, folder: &Path) -> StateFolder {
        StateFolder { folder: folder.to_owned(), disk, writing: Arc::default() }
    }

    pub fn lock(&self) -> Result<File, StateError> {
        durable::lock_private_folder(&self.folder)?.ok_or(StateError::Locked)
    }

    pub fn identity(&self) -> Result<Identity, StateError> {
        self.read(IDENTITY)?.ok_or(StateError::NotEnrolled)
    }

    pub fn save_identity(&self, identity: &Identity) -> Result<(), StateError> {
        self.write(IDENTITY, identity)
    }

    /// Whether a coordinator once said that this enrollment's node is removed. A coordinator that
    /// was restored from an earlier backup no longer knows.
    pub fn was_removed(&self, identity: &Identity) -> bool {
        self.disk
            .read(&self.folder.join(REMOVED))
            .is_ok_and(|noted| noted == Some(identity.enrollment().to_string()))
    }

    pub fn note_removal(&self, identity: &Identity) -> Result<(), StateError> {
        Ok(self
            .disk
            .write(&self.folder.join(REMOVED), identity.enrollment().to_string().as_bytes())?)
    }

    pub fn trial(&self) -> Result<Option<Trial>, StateError> {
        self.read(TRIAL)
    }

    pub fn save_trial(&self, trial: &Trial) -> Result<(), StateError> {
        self.write(TRIAL, trial)
    }

    /// When the hold of `drover-agent hold` ends, if that is still to come.
    pub fn hold(&self) -> Option<Time> {
        self.read(HOLD).ok().flatten().filter(|until| drover_proto::now() < *until)
    }

    pub fn save_hold(&self, until: Option<Time>) -> Result<(), StateError> {
        match until {
            Some(until) => self.write(HOLD, &until),
            None => Ok(self.disk.remove(&self.folder.join(HOLD))?),
        }
    }

    fn boot(&self) -> Option<Boot> {
        self.read(BOOT).ok().flatten()
    }

    pub fn boot_followed_a_crash(&self) -> bool {
        self.boot().is_some_and(|it| it.followed_a_crash)
    }

    pub fn note_start(&self, boot: &str) -> Result<(), StateError> {
        let followed_a_crash = self.boot().is_some_and(|last| {
            if last.id == boot { last.followed_a_crash } else { !last.agent_was_stopped }
        });
        self.write(BOOT, &Boot { id: boot.into(), followed_a_crash, agent_was_stopped: false })
    }

    pub async fn note_stop(&self) {
        let store = self.clone();
        let note =
            move || Some(store.write(BOOT, &Boot { agent_was_stopped: true, ..store.boot()? }));
        drop(tokio::time::timeout(STOP_PATIENCE, tokio::task::spawn_blocking(note)).await);
    }

    pub(crate) fn results(&self) -> Result<Vec<KeptResult>, StateError> {
        Ok(self.read(RESULTS)?.unwrap_or_default())
    }

    pub(crate) fn save_results(&self, results: &[KeptResult]) -> Result<(), StateError> {
        self.write(RESULTS, &results)
    }

    /// Gives up on a filesystem that hangs. A write that lands late is never overtaken by a newer one.
    pub async fn save_trial_in_time(&self, trial: &Trial) -> Result<(), StateError> {
        let store = self.clone();
        let trial = trial.clone();
        let save = async {
            let turn = self.writing.clone().lock_owned().await;
            tokio::task::spawn_blocking(move || (store.save_trial(&trial), turn).0).await.ok()
        };
        let saved = tokio::time::timeout(SAVE_PATIENCE, save).await.ok().flatten();
        saved.unwrap_or_else(|| Err(StateError::Hangs(self.folder.clone())))
    }

    /// The key to enroll with. It is kept until the enrollment is stored, so that a lost answer can
    /// be asked for again without a second use of the token.
    pub fn pending_key(&self) -> Result<String, StateError> {
        let path = self.folder.join(PENDING_KEY);
        if let Some(key) = self.disk.read(&path)? {
            return Ok(key);
        }
        let key = credentials::new_key()?.serialize_pem();
        self.disk.write(&path, key.as_bytes())?;
        Ok(key)
    }

    pub fn forget_pending_key(&self) -> Result<(), StateError> {
        Ok(self.disk.remove(&self.folder.join(PENDING_KEY))?)
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, StateError> {
        let path = self.folder.join(name);
        let Some(text) = self.disk.read(&path)? else { return Ok(None) };
        let damaged = |source| StateError::Damaged { path: path.clone(), source };
        let outer: Versioned<serde_json::Value> = serde_json::from_str(&text).map_err(damaged)?;
        if outer.format > FORMAT {
            return Err(StateError::Newer { path, found: outer.format });
        }
        // From text, since a second way to read a config would add 100 KiB to the agent.
        serde_json::from_str(&outer.state.to_string()).map(Some).map_err(damaged)
    }

    fn write<T: Serialize>(&self, name: &str, state: &T) -> Result<(), StateError> {
        let path = self.folder.join(name);
        let json = serde_json::to_vec_pretty(&Versioned { format: FORMAT, state })
            .map_err(|error| FileError::on("write", &path)(error.into()))?;
        Ok(self.disk.write(&path, &json)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_boot_follows_a_crash_unless_the_agent_was_stopped_before_it() {
        let folder = tempfile::tempdir().unwrap();
        let store = StateFolder::new(folder.path());
        let start = |boot| store.note_start(boot).map(|()| store.boot_followed_a_crash()).unwrap();
        assert_eq!(["a", "a", "b", "b"].map(start), [false, false, true, true]);
        store.note_stop().await;
        assert!(!start("c"));
    }

    #[test]
    fn a_newer_or_damaged_file_is_refused_whole() {
        let folder = tempfile::tempdir().unwrap();
        let store = StateFolder::new(folder.path());
        assert!(store.trial().unwrap().is_none());
        std::fs::write(folder.path().join(TRIAL), r#"{"format": 2, "state": {}}"#).unwrap();
        assert!(matches!(store.trial(), Err(StateError::Newer { found: 2, .. })));
        std::fs::write(folder.path().join(TRIAL), r#"{"format": 1, "sta"#).unwrap();
        assert!(matches!(store.trial(), Err(StateError::Damaged { .. })));
    }
}
