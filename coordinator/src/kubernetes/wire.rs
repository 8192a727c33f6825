//! The fields of a pod that Drover reads, as the API sends them in JSON and in protobuf. All others are skipped
//! unread. The tags are those of `k8s.io/api/core/v1/generated.proto`, and never change.

use std::collections::BTreeMap;

use prost::Message;
use serde::{Deserialize, Deserializer};

/// Each field is `tag name(prost's kind): type`.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($tag:literal $(#[$rule:meta])? $field:ident ($($kind:tt)*): $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, Message, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {$(
            #[prost($($kind)*, tag = $tag)]
            #[serde(deserialize_with = "or_default")]
            $(#[$rule])?
            pub $field: $type,
        )*}
    )*};
}

/// Go writes `null` for a list or a map that is not set.
pub fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

pub type Amounts = BTreeMap<String, Quantity>;

messages! {
    Pod {
        "1" metadata(message, required): Metadata,
        "2" spec(message, required): Spec,
        "3" status(message, required): Status,
    }
    Metadata {
        "1" name(string): String,
        "3" namespace(string): String,
        "5" uid(string): String,
        "6" resource_version(string): String,
        "8" creation_timestamp(message, optional): Option<Moment>,
        "9" deletion_timestamp(message, optional): Option<Moment>,
        "10" deletion_grace_period_seconds(int64, optional): Option<i64>,
        "11" labels(btree_map = "string, string"): BTreeMap<String, String>,
        "12" annotations(btree_map = "string, string"): BTreeMap<String, String>,
        "13" owner_references(message, repeated): Vec<OwnerReference>,
    }
    OwnerReference {
        "1" kind(string): String,
        "3" name(string): String,
        "4" uid(string): String,
        "6" controller(bool): bool,
    }
    Spec {
        "1" volumes(message, repeated): Vec<Volume>,
        "2" containers(message, repeated): Vec<Container>,
        "3" restart_policy(string): String,
        "7" node_selector(btree_map = "string, string"): BTreeMap<String, String>,
        "10" node_name(string): String,
        "14" security_context(message, required): SecurityContext,
        "18" affinity(message, required): Affinity,
        "20" init_containers(message, repeated): Vec<Container>,
        "22" tolerations(message, repeated): Vec<Toleration>,
        "32" overhead(btree_map = "string, message"): Amounts,
        "40" resources(message, required): Resources,
    }
    Volume {
        "2" #[serde(flatten)] source(message, required): VolumeSource,
    }
    VolumeSource {
        "1" host_path(message, optional): Option<HostPath>,
        "2" empty_dir(message, optional): Option<Present>,
        "10" persistent_volume_claim(message, optional): Option<Present>,
        "29" ephemeral(message, optional): Option<Present>,
    }
    HostPath {
        "1" path(string): String,
    }
    /// It only matters that the field is there.
    Present {}
    Container {
        "1" name(string): String,
        "8" resources(message, required): Resources,
        "24" restart_policy(string): String,
    }
    Resources {
        "1" limits(btree_map = "string, message"): Amounts,
        "2" requests(btree_map = "string, message"): Amounts,
    }
    SecurityContext {
        "7" sysctls(message, repeated): Vec<Sysctl>,
    }
    Sysctl {
        "1" name(string): String,
    }
    Affinity {
        "1" node_affinity(message, required): NodeAffinity,
    }
    NodeAffinity {
        "1" required_during_scheduling_ignored_during_execution(message, optional): Option<NodeSelector>,
    }
    NodeSelector {
        "1" node_selector_terms(message, repeated): Vec<Term>,
    }
    Term {
        "1" match_expressions(message, repeated): Vec<Requirement>,
        "2" match_fields(message, repeated): Vec<Requirement>,
    }
    Requirement {
        "1" key(string): String,
        "2" operator(string): String,
        "3" values(string, repeated): Vec<String>,
    }
    Toleration {
        "1" key(string): String,
        "2" operator(string): String,
        "3" value(string): String,
        "4" effect(string): String,
        "5" toleration_seconds(int64, optional): Option<i64>,
    }
    Status {
        "1" phase(string): String,
        "2" conditions(message, repeated): Vec<Condition>,
        "4" reason(string): String,
        "6" #[serde(rename = "podIP")] pod_ip(string): String,
        "8" container_statuses(message, repeated): Vec<ContainerStatus>,
        "9" qos_class(string): String,
        "10" init_container_statuses(message, repeated): Vec<ContainerStatus>,
    }
    Condition {
        "1" #[serde(rename = "type")] kind(string): String,
        "2" status(string): String,
    }
    ContainerStatus {
        "1" name(string): String,
        "2" state(message, required): ContainerState,
        "3" last_state(message, required): ContainerState,
        "5" restart_count(int32): i32,
        "10" allocated_resources(btree_map = "string, message"): Amounts,
    }
    ContainerState {
        "2" running(message, optional): Option<Present>,
        "3" terminated(message, optional): Option<Ended>,
    }
    Ended {
        "3" reason(string): String,
        "5" started_at(message, optional): Option<Moment>,
        "6" finished_at(message, optional): Option<Moment>,
    }
    ListMetadata {
        "2" resource_version(string): String,
        "3" #[serde(rename = "continue")] next_page(string): String,
    }
    PodList {
        "1" metadata(message, required): ListMetadata,
        "2" items(message, repeated): Vec<Pod>,
    }
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(transparent)]
pub struct Quantity {
    #[prost(string, tag = "1")]
    pub text: String,
}

#[derive(Clone, Copy, PartialEq, Message, Deserialize)]
#[serde(from = "jiff::Timestamp")]
pub struct Moment {
    #[prost(int64, tag = "1")]
    seconds: i64,
}

impl From<jiff::Timestamp> for Moment {
    fn from(time: jiff::Timestamp) -> Moment {
        Moment { seconds: time.as_second() }
    }
}

/// Protobuf gives an empty message where JSON gives null.
pub fn time(moment: Option<Moment>) -> Option<drover_engine::Time> {
    let seconds = moment?.seconds;
    (seconds != 0).then(|| drover_engine::Time(seconds.saturating_mul(1000)))
}

impl Status {
    pub fn of_container(&self, name: &str) -> Option<&ContainerStatus> {
        self.container_statuses
            .iter()
            .chain(&self.init_container_statuses)
            .find(|it| it.name == name)
    }
}

/// What an answer in protobuf begins with.
pub const MAGIC: &[u8] = b"k8s\0";

/// `runtime.Unknown`, whose bytes are the list.
#[derive(Message)]
pub struct Envelope {
    #[prost(message, required, tag = "2")]
    pub list: PodList,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::pods;

    /// Both files are one API server's answer to the same list. `tests/pods/record` makes them.
    #[test]
    fn protobuf_and_json_give_the_same_pods() {
        let binary = include_bytes!("../../tests/pods/list.protobuf");
        let binary = Envelope::decode(binary.strip_prefix(MAGIC).unwrap()).unwrap().list;
        let text: PodList =
            serde_json::from_str(include_str!("../../tests/pods/list.json")).unwrap();
        assert_eq!(binary.metadata, text.metadata);
        assert!(!binary.metadata.next_page.is_empty());
        let [full, bare] = &binary.items[..] else { panic!("not two pods") };
        assert_eq!(*full, text.items[0]);
        // Its empty times differ on the wire.
        assert_eq!(pods::Pod::of(bare), pods::Pod::of(&text.items[1]));

        // A field that this pod lacks could have a wrong tag and pass.
        let shown = format!("{full:?}");
        let names = include_str!("wire.rs").split("    ListMetadata {").next().unwrap().lines();
        let fields = names.filter(|it| it.starts_with("        \""));
        let fields = fields.map(|it| it.rsplit_once("): ").unwrap().0.rsplit_once('(').unwrap().0);
        for field in fields.map(|it| it.rsplit(' ').next().unwrap()) {
            let empty = ["None", "\"\"", "[]", "{}", "false", "0"];
            let key = format!(" {field}: ");
            let mut values = shown.split(&key).skip(1);
            assert!(values.any(|it| !empty.iter().any(|empty| it.starts_with(empty))), "{field}");
        }
    }
}
