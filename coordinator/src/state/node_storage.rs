//! What a node's agent offers as volumes, and how the work on that goes.

use std::collections::BTreeMap;

use drover_proto::text::one_line;
use drover_proto::v1::{self, StorageReport};
use drover_spec::{MAX_DISKS, MAX_VOLUMES};

const MAX_PATH: usize = 4096;
const UUID_LENGTH: usize = 36;

#[derive(Default)]
pub(super) struct Storage {
    pub report: Option<Box<StorageReport>>,
    /// By the volume's key. Seen in the cluster, and not stored yet.
    pub unrecorded_claims: BTreeMap<String, String>,
    pub due: bool,
    pub running: bool,
    pub error: Option<String>,
    pub warnings: Vec<String>,
    /// Newer than its facts.
    pub hardware: Option<Vec<v1::Disk>>,
    /// The vault lacks the key to one of its disks.
    pub keys_due: bool,
    pub fetching_keys: bool,
    pub key_error: Option<String>,
}

impl Storage {
    /// Returns whether it is news.
    pub fn set_report(&mut self, mut report: Option<StorageReport>) -> bool {
        if let Some(StorageReport { config, volumes, without_recovery_key, keys }) = &mut report {
            *config = one_line(config);
            let is_plain =
                |text: &String| text.len() < MAX_PATH && !text.contains(char::is_control);
            volumes.retain(|it| {
                [&it.path, &it.key, &it.claim].into_iter().chain(&it.aliases).all(is_plain)
            });
            volumes.truncate(MAX_VOLUMES);
            volumes.shrink_to_fit();
            *without_recovery_key = Vec::new();
            keys.retain(|it| {
                it.len() == UUID_LENGTH && it.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
            });
            keys.truncate(4 * MAX_DISKS);
        }
        let is_news = self.report.as_deref() != report.as_ref();
        self.report = report.map(Box::new);
        is_news
    }
}

/// Whether a node's volumes are in Kubernetes as they should be.
pub(super) enum Standing {
    InStep,
    /// With the reason, if it is more than a matter of time.
    Behind(Option<String>),
}
