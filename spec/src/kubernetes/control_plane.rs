//! What every control-plane node gets. It is part of a node's config, so empty fields are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::Value;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

macro_rules! sparse {
    ($(#[$about:meta])* pub struct $name:ident { $($(#[$meta:meta])* pub $field:ident: $type:ty,)* }) => {
        $(#[$about])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
        pub struct $name {
            $($(#[$meta])* #[serde(skip_serializing_if = "is_default")] pub $field: $type,)*
        }
    };
}

sparse! {
    pub struct ControlPlane {
        /// `HOST:PORT`; with a `vip`, that address.
        pub endpoint: Option<String>,
        pub vip: Option<Vip>,
        #[serde(rename = "podCIDRs")]
        pub pod_cidrs: Vec<IpNet>,
        #[serde(rename = "serviceCIDRs")]
        pub service_cidrs: Vec<IpNet>,
        pub dns_domain: Option<String>,
        #[serde(rename = "certSANs")]
        pub cert_sans: BTreeSet<String>,
        pub image_repository: Option<String>,
        pub without_kube_proxy: bool,
        #[serde(rename = "withoutCoreDNS")]
        pub without_core_dns: bool,
        pub api_server: Tuning,
        pub controller_manager: Tuning,
        pub scheduler: Tuning,
        pub etcd: Tuning,
        pub audit: Option<Audit>,
        /// The `limits` of the admission plug-in.
        pub event_rate_limit: Vec<Value>,
        /// The `defaults` and `exemptions` of the admission plug-in.
        pub pod_security: Option<Value>,
        pub authentication_webhook: Option<Webhook>,
        pub s3: Option<Bucket>,
        /// Counts the renewals of its certificates. It comes from the coordinator, not from the spec.
        pub renewal: u64,
        /// By the roles of the node's pool, where etcd has nodes of its own.
        pub runs: Runs,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Runs {
    #[default]
    All,
    AllButEtcd,
    OnlyEtcd,
}

sparse! {
    /// What comes after kubeadm's own settings of one component.
    pub struct Tuning {
        pub args: BTreeMap<String, Vec<String>>,
        pub env: BTreeMap<String, String>,
        pub binds: Vec<Bind>,
    }
}

sparse! {
    pub struct Bind {
        pub host: String,
        pub container: String,
        pub read_only: bool,
    }
}

sparse! {
    pub struct Audit {
        pub policy: Value,
        pub path: String,
        pub max_age: u32,
        pub max_backups: u32,
        pub max_size: u32,
    }
}

sparse! {
    pub struct Webhook {
        /// It holds a kubeconfig that names the webhook.
        pub secret: String,
        pub cache_seconds: Option<u64>,
    }
}

sparse! {
    pub struct Bucket {
        pub endpoint: String,
        pub bucket: String,
        pub folder: String,
        pub region: String,
        /// The secret that holds `ACCESS_KEY:SECRET_KEY`.
        pub credentials: String,
        /// Then there are no `credentials`.
        pub instance_role: bool,
        pub ca: Option<String>,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Vip {
    pub address: IpAddr,
    /// By default, the one with a route to the address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interface: Option<String>,
    pub router_id: u8,
    /// Without it, the address moves by VRRP.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bgp: Option<Bgp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Bgp {
    pub asn: u32,
    pub peers: Vec<Peer>,
    pub hold_seconds: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Peer {
    pub address: IpAddr,
    pub asn: u32,
    /// The secret that holds it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password: Option<String>,
    /// The control planes that talk to it. With none, all do.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<IpNet>,
}

impl Vip {
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.bgp.iter().flat_map(|it| &it.peers).filter_map(|it| it.password.as_deref())
    }
}

/// In the order in which they are started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
}

impl Component {
    pub const ALL: [Component; 4] =
        [Component::Etcd, Component::ApiServer, Component::ControllerManager, Component::Scheduler];

    /// That of its program, its container and its manifest.
    pub fn name(self) -> &'static str {
        match self {
            Component::Etcd => "etcd",
            Component::ApiServer => "kube-apiserver",
            Component::ControllerManager => "kube-controller-manager",
            Component::Scheduler => "kube-scheduler",
        }
    }
}

impl ControlPlane {
    /// A node with only etcd is not disturbed by the other components' settings.
    pub(crate) fn for_node(&self, runs: Runs) -> ControlPlane {
        if runs != Runs::OnlyEtcd {
            return ControlPlane { runs, ..self.clone() };
        }
        let mut args = self.api_server.args.clone();
        args.retain(|flag, _| flag == "etcd-prefix");
        ControlPlane {
            service_cidrs: self.service_cidrs.clone(),
            api_server: Tuning { args, ..Tuning::default() },
            etcd: self.etcd.clone(),
            s3: self.s3.clone(),
            renewal: self.renewal,
            runs,
            ..ControlPlane::default()
        }
    }

    pub fn tuning(&self, component: Component) -> &Tuning {
        match component {
            Component::Etcd => &self.etcd,
            Component::ApiServer => &self.api_server,
            Component::ControllerManager => &self.controller_manager,
            Component::Scheduler => &self.scheduler,
        }
    }

    pub(crate) fn secrets(&self) -> impl Iterator<Item = &str> {
        let webhook = self.authentication_webhook.iter().map(|it| it.secret.as_str());
        let of_bucket =
            self.s3.iter().filter(|it| !it.instance_role).map(|it| it.credentials.as_str());
        webhook.chain(of_bucket).chain(self.vip.iter().flat_map(Vip::secrets))
    }
}
