//! etcd on nodes of its own. kubeadm makes no such cluster, so it begins with a member on the first control
//! plane. That one leaves when etcd's nodes have joined and the API server asks them. No I/O.

use drover_engine::operation::{ClusterStep, Work};
use drover_spec::Cluster;
use drover_spec::kubernetes::Runs;

use super::Fleet;
use super::node::Node;
use super::records::EtcdNodes;

impl EtcdNodes {
    pub fn forget(&mut self, node: &str) {
        self.urls.remove(node);
        self.given.remove(node);
    }

    /// As `--etcd-servers` takes them.
    pub fn servers(&self) -> String {
        Vec::from_iter(self.urls.values().map(String::as_str)).join(",")
    }
}

impl Fleet {
    /// By its confirmed settings.
    pub fn runs(&self, node: &Node) -> Option<Runs> {
        self.configs().get(&node.record.state.have.config)?.runs()
    }

    /// `None` while a new cluster's spec may still choose.
    pub fn etcd_is_apart(&self) -> Option<bool> {
        let record = self.cluster_record();
        let exists = record.exists
            || record.founder.is_some()
            || self.observed.cluster.is_some()
            || self.nodes.values().any(|it| it.seen.has_joined());
        let was_chosen = self.governing_spec().is_some_and(|it| it.etcd_is_apart());
        exists.then_some(was_chosen || record.etcd_nodes.is_some())
    }

    pub fn etcd_has_moved(&self) -> bool {
        self.cluster_record().etcd_nodes.as_ref().is_some_and(|it| it.has_moved)
    }

    pub fn lacks_etcd(&self, node: &Node) -> bool {
        self.runs(node) == Some(Runs::AllButEtcd) && self.etcd_has_moved()
    }

    /// In the order of [`Fleet::working_control_planes`].
    pub fn working_api_servers(&self) -> Vec<String> {
        self.working_where(|node| self.runs(node) != Some(Runs::OnlyEtcd))
    }

    pub fn working_members(&self) -> Vec<String> {
        self.working_where(|node| !self.lacks_etcd(node))
    }

    fn working_where(&self, holds: impl Fn(&Node) -> bool) -> Vec<String> {
        let mut names = self.working_control_planes();
        names.retain(|name| self.nodes.get(name).is_some_and(&holds));
        names
    }

    /// Those whose roles give them a member, whether or not they have joined.
    pub fn etcd_nodes(&self) -> impl Iterator<Item = (&String, &Node)> {
        self.control_planes().filter(|(_, node)| self.runs(node) != Some(Runs::AllButEtcd))
    }

    /// Those that have joined, and whose address the API servers lack. An address goes only with its member.
    pub fn unknown_etcd_nodes(&self) -> Vec<String> {
        let known = self.cluster_record().etcd_nodes.as_ref();
        let is_new = |(name, node): &(&String, &Node)| {
            node.seen.has_joined() && known.is_none_or(|it| !it.urls.contains_key(*name))
        };
        self.etcd_nodes().filter(is_new).map(|it| it.0.clone()).collect()
    }

    /// Why the API servers cannot do without this node's member, if they cannot.
    pub fn obstacle_to_leaving_etcd(&self, name: &str) -> Option<String> {
        let known = self.cluster_record().etcd_nodes.as_ref()?;
        let own = known.urls.get(name)?;
        let staying: Vec<_> = known.urls.values().filter(|it| *it != own).collect();
        let has_no_other = |server: &String| {
            let given = known.given.get(server);
            given.is_some_and(|list| staying.iter().all(|url| !list.contains(*url)))
        };
        let server = self.working_api_servers().into_iter().find(has_no_other)?;
        Some(format!(
            "the API server on {server} knows no other member of etcd yet; see `drover status`"
        ))
    }
}

pub fn step(fleet: &Fleet, spec: &Cluster) -> Option<ClusterStep> {
    // The API servers restart once for all that join together.
    let is_joining = || {
        fleet.operations.open().any(|operation| match &operation.work {
            Work::Join(join) => {
                operation.failures == 0 && fleet.etcd_nodes().any(|it| *it.0 == join.node)
            }
            _ => false,
        })
    };
    if !spec.etcd_is_apart() || !fleet.observed.has_credentials || is_joining() {
        return None;
    }
    if !fleet.unknown_etcd_nodes().is_empty() {
        return Some(ClusterStep::FindEtcd);
    }
    let known = fleet.cluster_record().etcd_nodes.as_ref().filter(|it| !it.urls.is_empty())?;
    let mut behind = fleet.working_api_servers();
    behind.retain(|name| known.given.get(name) != Some(&known.servers()));
    let is_free = |name: &&String| {
        fleet.nodes.get(*name).is_some_and(|it| !it.is_held() && !it.goal.maintenance)
    };
    if let Some(name) = behind.iter().find(is_free) {
        return Some(ClusterStep::PointAtEtcd(name.clone()));
    }
    let can_move = behind.is_empty() && !fleet.working_api_servers().is_empty();
    (can_move && !known.has_moved).then_some(ClusterStep::MoveEtcd)
}
