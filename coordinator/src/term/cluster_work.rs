//! Lets a long effect on the cluster end early, between two of its requests.

use drover_engine::operation::Work;

use super::Coordinator;
use crate::error::Error;

impl Coordinator {
    pub(crate) async fn stop_if_held(&self) -> Result<(), Error> {
        let fleet = self.fleet.read().await;
        let goes_on =
            fleet.operations().open().any(|it| matches!(it.work, Work::Cluster(_)) && !it.paused);
        if goes_on && self.is_leading() {
            Ok(())
        } else {
            Err(Error::Refused("it was paused or called off".into()))
        }
    }
}
