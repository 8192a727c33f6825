//! What both back ends must do.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub struct EtcdOptions {
    pub urls: Vec<String>,
    pub prefix: String,
    pub ca: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// How much history to keep, in an etcd that nothing else uses. Zero leaves compaction to someone else.
    pub compaction: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    pub value: Vec<u8>,
}

/// All of it happens, durably, or none of it.
#[derive(Debug, Default)]
pub struct Transaction {
    /// Each key must hold this value, of under 512 KiB, or be absent for `None`.
    pub expect: Vec<(String, Option<Vec<u8>>)>,
    pub put: Vec<Entry>,
    /// After the puts.
    pub delete: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("someone else has written {0} in the store; run one coordinator per store")]
    Conflict(String),
    #[error(
        "the store has format {found}, and this coordinator reads up to {known}; run the newer coordinator"
    )]
    Newer { found: u32, known: u32 },
    #[error("the store's entry {key} is damaged ({cause}); restore the data folder from a backup")]
    Damaged { key: String, cause: String },
    #[error("{} {lack}; copy the whole data folder, or run `drover restore` into an empty one", path.display())]
    Incomplete { path: PathBuf, lack: &'static str },
    #[error(
        "this coordinator no longer leads, and cannot tell whether its last write took; see `drover history`"
    )]
    Deposed,
    #[error("etcd failed: {0}")]
    Etcd(String),
    #[error("the database failed; check the disk that holds the data folder")]
    Backend(#[source] Box<dyn std::error::Error + Send + Sync>),
}

/// The right to write, and the data, for as long as this coordinator leads.
#[async_trait::async_trait]
pub trait Store: Send + Sync {
    /// In key order.
    async fn read(&self, prefix: &str) -> Result<Vec<Entry>, StoreError>;
    async fn commit(&self, transaction: Transaction) -> Result<(), StoreError>;
    /// True only while no other coordinator can have taken over, even if this process was frozen.
    fn is_leading(&self) -> bool;
    /// Ends when the lead is lost.
    async fn deposed(&self);
    /// Lets another coordinator take over at once.
    async fn resign(&self);
}

pub enum Campaign {
    Won(Arc<dyn Store>),
    /// Holds the leader's address.
    Lost(String),
}

#[async_trait::async_trait]
pub trait Backend: Send + Sync {
    async fn campaign(&self, own_address: &str) -> Result<Campaign, StoreError>;
    /// For a coordinator that does not lead.
    async fn peek(&self, prefix: &str) -> Result<Vec<Entry>, StoreError>;

    /// The address of the coordinator that leads now.
    async fn leader(&self) -> Result<Option<String>, StoreError> {
        Ok(None)
    }

    /// What each coordinator has said of itself, by its address. Any of them may write this.
    async fn roll(&self) -> Result<Vec<Entry>, StoreError> {
        Ok(Vec::new())
    }

    async fn sign(&self, _address: &str, _value: Vec<u8>) -> Result<(), StoreError> {
        Ok(())
    }

    /// Nothing is read or written afterwards.
    async fn close(&self) {}
}
