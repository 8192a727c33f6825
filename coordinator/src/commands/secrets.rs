//! Secrets in the vault: those that a spec names, and Drover's own, whose names have a slash.

use drover_proto::text::timestamp;
use drover_proto::v1;
use drover_spec::Cluster;
use drover_spec::kubernetes::KEYRING;
use drover_spec::names::check_secret_name;

use crate::error::Error;
use crate::state::batch::Batch;
use crate::state::records::SecretRecord;
use crate::term::Coordinator;

pub const MAX_SECRET_BYTES: usize = 64 << 10;
const MAX_SECRETS: usize = 1_000;

/// No spec can name it, and no node is sent it with its settings.
fn is_drovers_own(name: &str) -> bool {
    name.contains('/')
}

impl Coordinator {
    pub async fn set_secret(
        &self,
        actor: &str,
        request: v1::SetSecretRequest,
    ) -> Result<String, Error> {
        let v1::SetSecretRequest { name, value, is_new } = request;
        check_secret_name(&name).map_err(|error| Error::Invalid(error.to_string()))?;
        if name == KEYRING {
            return Err(Error::Invalid(format!(
                "{KEYRING} is Drover's own; change `secretsEncryption.key` instead"
            )));
        }
        if value.is_empty() || value.len() > MAX_SECRET_BYTES {
            return Err(Error::Invalid(format!(
                "a secret has 1 byte to {} KiB",
                MAX_SECRET_BYTES >> 10
            )));
        }
        let mut fleet = self.fleet.lock().await;
        let count = fleet.secrets().keys().filter(|it| !is_drovers_own(it)).count();
        if count >= MAX_SECRETS && !fleet.secrets().contains_key(&name) {
            return Err(Error::Refused(format!(
                "the coordinator holds its limit of {MAX_SECRETS} secrets"
            )));
        }
        if self.vault.open_newest(fleet.secrets(), &name).is_ok_and(|old| old == value) {
            return Ok(format!("the secret {name} has that value already"));
        } else if is_new && fleet.secrets().contains_key(&name) {
            return Err(Error::Refused(format!(
                "the secret {name} exists already, with another value; import it"
            )));
        }
        let record = self.vault.next_version(&fleet, &name, value)?;
        let version = record.newest();
        let message =
            format!("set the secret {name} to version {version}; nodes get it with the next apply");
        let mut batch = Batch::default();
        batch.note(actor, "", &message);
        batch.secrets.push((name, Some(record)));
        fleet.commit(batch).await?;
        Ok(message)
    }

    pub async fn remove_secret(&self, actor: &str, name: &str) -> Result<String, Error> {
        let mut fleet = self.fleet.lock().await;
        let names_it = |spec: &Cluster| {
            let of_snapshots = spec.kubernetes.as_ref().and_then(|it| it.snapshot_key.as_deref());
            let of_webhook = spec.notify.as_ref().and_then(|it| it.webhook.secret());
            spec.secrets().contains_key(name)
                || spec.secrets_of_drivers().contains(name)
                || [of_snapshots, of_webhook].contains(&Some(name))
        };
        let needs = |revision| fleet.specs().get(&revision).is_some_and(|it| names_it(it));
        if !fleet.secrets().contains_key(name) {
            return Err(Error::Refused(format!(
                "there is no secret {name:?}; see `drover secret list`"
            )));
        }
        if name == KEYRING {
            return Err(Error::Refused(format!(
                "{KEYRING} stays: Secrets and snapshots may be encrypted with it"
            )));
        }
        if is_drovers_own(name) && self.vault.check(fleet.secrets()).is_ok() {
            return Err(Error::Refused(format!(
                "{name} stays: it may be the only key to a disk or a snapshot"
            )));
        }
        let user = fleet.made().iter().find(|(_, it)| it.credentials.as_deref() == Some(name));
        if let Some((machine, _)) = user.filter(|_| self.vault.check(fleet.secrets()).is_ok()) {
            return Err(Error::Refused(format!(
                "{name} stays: it is needed to destroy the machine {machine}"
            )));
        }
        // Without the key it is lost already, and removing it is the way to start again.
        let is_needed = needs(fleet.revision_in_force())
            || needs(fleet.rollout().last_completed())
            || fleet.all_kept_secrets().any(|it| it.contains_key(name));
        if is_needed && self.vault.check(fleet.secrets()).is_ok() {
            return Err(Error::Refused(format!(
                "the spec names {name}; apply one that does not first"
            )));
        }
        let mut batch = Batch::default();
        let message = format!("removed the secret {name}");
        batch.note(actor, "", &message);
        batch.secrets.push((name.to_owned(), None));
        fleet.commit(batch).await?;
        Ok(message)
    }

    pub async fn list_secrets(&self) -> v1::SecretList {
        let fleet = self.fleet.read().await;
        let applied = fleet.specs().get(&fleet.revision_in_force());
        let view = |(name, secret): (&String, &SecretRecord)| v1::SecretStatus {
            name: name.clone(),
            version: secret.newest(),
            applied_version: applied.and_then(|spec| spec.secrets().get(name).copied()),
            updated: timestamp(secret.updated),
        };
        // All must be removed before a lost vault can be begun again.
        let shown = fleet
            .secrets()
            .iter()
            .filter(|(name, _)| !is_drovers_own(name) || fleet.pass().secrets_fault.is_some());
        v1::SecretList { secrets: shown.map(view).collect() }
    }
}
