//! The cluster as a whole: its control planes, and the spec's `kubernetes` section.

use drover_spec::Cluster;
use drover_spec::kubernetes::Kubernetes;
use drover_spec::kubernetes::authority::Authority;

use super::Fleet;
use super::node::Node;
use crate::error::Error;
use crate::kubernetes::surroundings::KUBEADM_SERVICES;

impl Fleet {
    /// What a node must reach without its proxy. Network plug-ins inherit containerd's environment.
    pub fn unproxied(&self, node: &str) -> Vec<String> {
        let mut all = vec![".svc".to_owned()];
        if let Some(cache) = &self.observed.cluster {
            all.extend(cache.surroundings.ranges.iter().cloned());
            all.extend(
                cache.node(node).iter().flat_map(|it| &it.pod_ranges).map(ToString::to_string),
            );
        }
        // A cluster that is still to be made has only the spec to go by.
        if let Some(section) = self.section().filter(|_| all.len() == 1) {
            let plane = &section.control_plane;
            all.extend(plane.pod_cidrs.iter().chain(&plane.service_cidrs).map(ToString::to_string));
            all.extend(plane.service_cidrs.is_empty().then(|| KUBEADM_SERVICES.into()));
            all.push(format!(".{}", plane.dns_domain.as_deref().unwrap_or("cluster.local")));
        }
        all
    }

    /// `None` until the first apply.
    pub fn cluster_name(&self) -> Option<&str> {
        let of_spec = self.governing_spec().map(|it| &*it.name);
        self.cluster_record().name.as_deref().or(of_spec)
    }

    pub fn outage(&self) -> Option<String> {
        self.observed.cluster.as_ref()?.outage()
    }

    pub fn section(&self) -> Option<&Kubernetes> {
        self.governing_spec()?.kubernetes.as_ref()
    }

    /// As the spec in force has it.
    pub fn authority(&self) -> Option<&Authority> {
        self.governing_spec()?.authority()
    }

    pub fn require_section(&self) -> Result<(&Cluster, &Kubernetes), Error> {
        self.governing_spec().map(|it| &**it).zip(self.section()).ok_or(Error::Refused(
            "the spec has no `kubernetes` section; apply one that has".into(),
        ))
    }

    /// Its confirmed settings are a control plane's, whether or not it has joined.
    pub fn is_control_plane(&self, node: &Node) -> bool {
        let config = self.configs().get(&node.record.state.have.config);
        config.is_some_and(|it| it.control_plane().is_some())
    }

    pub fn control_planes(&self) -> impl Iterator<Item = (&String, &Node)> {
        self.nodes.iter().filter(|(_, node)| self.is_control_plane(node))
    }

    /// Names a control plane that is out of Drover's reach, and so cannot get what it `needs`.
    pub fn unmanaged_obstacle(
        &self,
        needs: &str,
        is_managed: impl Fn(&str) -> bool,
    ) -> Option<String> {
        let (name, _) = self.observed.cluster.as_ref()?.nodes.iter().find(|(name, node)| {
            node.labels.contains_key(crate::kubernetes::CONTROL_PLANE_LABEL) && !is_managed(name)
        })?;
        Some(format!(
            "every control plane needs {needs}; enroll {name} in a control-plane pool, or delete its Node"
        ))
    }

    /// An API server that Drover cannot give the keys could read no Secret.
    pub fn obstacle_to_encryption(&self, is_managed: impl Fn(&str) -> bool) -> Option<String> {
        self.unmanaged_obstacle("the keys that encrypt Secrets", is_managed)
    }

    /// Those that can be asked for something, the healthy ones first.
    pub fn working_control_planes(&self) -> Vec<String> {
        let mut found: Vec<_> =
            self.control_planes().filter(|(_, node)| node.seen.has_joined()).collect();
        found.sort_by_key(|(_, node)| {
            (!node.seen.health().is_available(), node.record.state.job().is_some())
        });
        found.into_iter().map(|(name, _)| name.clone()).collect()
    }
}
