//! A new name for the cluster, which every later spec must have.

use drover_spec::names::check_cluster_name;

use crate::error::Error;
use crate::state::batch::Batch;
use crate::state::records::ClusterRecord;
use crate::term::Coordinator;

impl Coordinator {
    pub async fn rename_cluster(&self, actor: &str, name: &str) -> Result<String, Error> {
        check_cluster_name(name).map_err(|error| Error::Invalid(error.to_string()))?;
        let mut fleet = self.fleet.lock().await;
        let message = match fleet.cluster_name() {
            Some(old) => format!("renamed the cluster {old} to {name}"),
            None => format!("named the cluster {name}"),
        };
        let mut batch = Batch::default();
        batch.lifecycle =
            Some(ClusterRecord { name: Some(name.into()), ..fleet.cluster_record().clone() });
        batch.note(actor, "", &message);
        fleet.commit(batch).await?;
        Ok(format!("{message}; write `name: {name}` in its spec"))
    }
}
