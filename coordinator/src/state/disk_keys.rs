//! Which disks' keys the vault has, and which it lacks.

use drover_spec::ChosenDisk;

use super::Fleet;
use super::node::Node;
use super::records::SecretRecord;

/// Then come the node, the UUID and the disk's identity, with slashes between them.
pub const PREFIX: &str = "disk/";

impl Fleet {
    pub fn keys_under(&self, prefix: String) -> impl Iterator<Item = (&String, &SecretRecord)> {
        self.secrets()
            .range(prefix.clone()..)
            .take_while(move |(name, _)| name.starts_with(&prefix))
    }

    pub fn has_key(&self, node: &str, uuid: &str) -> bool {
        self.keys_under(format!("{PREFIX}{node}/{uuid}/")).next().is_some()
    }

    /// The UUID and the identity of each disk that the node has, had or is about to format.
    pub fn keys_due(&self, name: &str, node: &Node) -> Vec<(String, String)> {
        let have = self.config(node.record.state.have.config);
        let want = node
            .goal
            .want
            .and_then(|it| self.configs().get(&it.config))
            .filter(|_| node.has_current_agent());
        let disks =
            have.disks.iter().chain(want.into_iter().flat_map(|it| it.disks_to_format(&have)));
        let chosen =
            disks.filter(|it| it.encrypted && !it.retired).map(|it| (&*it.uuid, it.name()));
        let earlier = node.storage.report.iter().flat_map(|it| &it.keys).map(|uuid| (&**uuid, ""));
        let due = chosen.chain(earlier).filter(|(uuid, _)| !self.has_key(name, uuid));
        due.map(|(uuid, identity)| (uuid.into(), identity.into())).collect()
    }

    /// The disks in use whose only key is on the node's root disk.
    pub fn keys_at_stake(&self, name: &str) -> Vec<String> {
        let have = self
            .nodes
            .get(name)
            .map(|it| self.config(it.record.state.have.config))
            .unwrap_or_default();
        let at_stake =
            |it: &&ChosenDisk| it.encrypted && !it.retired && !self.has_key(name, &it.uuid);
        have.disks.iter().filter(at_stake).map(|it| it.name().to_owned()).collect()
    }
}
