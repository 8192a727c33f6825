//! Questions about a cluster.

use crate::args::{Consent, Global};
use crate::client;
use crate::failure::Outcome;

impl Consent {
    /// Asks with the name of the cluster that the answer is for.
    pub async fn ask_about(&self, global: &Global, question: &str) -> Outcome<()> {
        if self.yes {
            return Ok(());
        }
        match client::cluster_name(global).await? {
            Some(name) => self.ask(&format!("Cluster {name}: {question}")),
            None => self.ask(question),
        }
    }
}
