//! The age keys that snapshots in the bucket are encrypted to.

use age::secrecy::ExposeSecret;
use age::{pq, x25519};
use drover_spec::Cluster;
use drover_spec::kubernetes::Kubernetes as Section;

use super::Coordinator;
use crate::error::Error;
use crate::state::batch::Batch;
use crate::state::secrets::SNAPSHOT_KEYS;
use crate::state::{DROVER, Fleet};

impl Coordinator {
    /// `secret` holds a file from `age-keygen`, with its comments or without.
    fn operators_key(&self, fleet: &Fleet, secret: &str) -> Result<String, Error> {
        let value = self.vault.open_newest(fleet.secrets(), secret)?;
        let text = drover_spec::Source::from_bytes(String::new(), &value)
            .map(|it| it.text)
            .unwrap_or_default();
        let key = text.lines().map(str::trim).find(|it| {
            it.parse::<x25519::Identity>().is_ok() || it.parse::<pq::Identity>().is_ok()
        });
        key.map(Into::into).ok_or_else(|| {
            Error::Refused(format!("the secret {secret} holds no line that starts with AGE-SECRET-KEY-; make one with `age-keygen`"))
        })
    }

    /// Only a bucket from before snapshots were encrypted may go on with a key of Drover's making.
    pub(crate) fn obstacle_to_uploads(&self, fleet: &Fleet, spec: &Cluster) -> Option<String> {
        let section = spec.kubernetes.as_ref().filter(|it| it.control_plane.s3.is_some())?;
        let place = |it: &Section| it.control_plane.s3.clone().map(|it| (it.endpoint, it.bucket));
        let had_none = fleet
            .section()
            .is_some_and(|old| old.snapshot_key.is_none() && place(old) == place(section));
        match &section.snapshot_key {
            Some(secret) => self.operators_key(fleet, secret).err().map(|it| it.to_string()),
            None => (!had_none).then(|| {
                "`s3` needs a `key` to encrypt to: run `age-keygen -o snapshots.key` and `drover secret set snapshots -f snapshots.key`, \
                 keep that file, and add `key: snapshots`".into()
            }),
        }
    }

    /// Empty without a bucket. A key is in the vault before anything is encrypted to it.
    pub(crate) async fn snapshot_keys(&self) -> Result<String, Error> {
        let mut fleet = self.fleet.lock().await;
        let Some(section) = fleet.section().filter(|it| it.control_plane.s3.is_some()) else {
            return Ok(String::new());
        };
        let stored = fleet
            .secrets()
            .contains_key(SNAPSHOT_KEYS)
            .then(|| self.vault.open_newest(fleet.secrets(), SNAPSHOT_KEYS));
        let stored = String::from_utf8_lossy(&stored.transpose()?.unwrap_or_default()).into_owned();
        let first = match (&section.snapshot_key, stored.lines().next()) {
            (Some(secret), _) => self.operators_key(&fleet, secret)?,
            (None, Some(first)) => first.into(),
            (None, None) => pq::Identity::generate().to_string().expose_secret().into(),
        };
        let keys =
            Vec::from_iter([&*first].into_iter().chain(stored.lines().filter(|it| *it != first)))
                .join("\n");
        if keys != stored {
            let mut batch = Batch::default();
            batch.secrets.push((
                SNAPSHOT_KEYS.into(),
                Some(self.vault.next_version(&fleet, SNAPSHOT_KEYS, keys.clone().into())?),
            ));
            batch.note(
                DROVER,
                "",
                "snapshots in the bucket are encrypted to a new key from now on",
            );
            fleet.commit(batch).await?;
        }
        Ok(keys)
    }
}
