//! RKE's `cluster.yml`, and the `rke_cluster` resource that says the same or wraps one.

use drover_spec::Source;
use drover_spec::names::check_cluster_name;
use serde_json::json;

use super::common::{self, AN_ADD_ON, NO_LOGIN, NO_PLACE, only_as, put};
use super::{rke_control_plane, rke_nodes, rke_services};
use crate::draft::Draft;
use crate::outcome::Open;
use crate::read::yaml;
use crate::settings::check;
use crate::value::{Kind, Unknown, Value};
use crate::view::{Spelling, View};

const IGNORED: &str = "RKE has no such key here, so it never took effect";
const LEFT: [(&str, &str); 7] = [
    ("network ingress dns monitoring addons addons_include addon_job_timeout", AN_ADD_ON),
    ("ssh_key_path ssh_cert_path ssh_agent_auth bastion_host", NO_LOGIN),
    (
        "system_images ignore_docker_version enable_cri_dockerd prefix_path win_prefix_path \
         cri_dockerd_stream_server_address cri_dockerd_stream_server_port",
        "it is about RKE's own containers",
    ),
    ("cloud_provider authorization", NO_PLACE),
    (
        "restore rotate_certificates rotate_encryption_key",
        "it asks RKE for an action, and is no setting",
    ),
    ("nodes_conf services_kubelet", "the provider no longer reads it"),
    (
        "kube_config_yaml internal_kube_config_yaml rke_state rke_cluster_yaml client_key \
         client_cert ca_crt certificates",
        "it holds RKE's credentials",
    ),
];
/// What the provider writes back about the same nodes.
const SUMMARIES: &str =
    "control_plane_hosts etcd_hosts worker_hosts inactive_hosts running_system_images";

pub fn cluster(resource: &View, open: Option<Open>, draft: &mut Draft) {
    let is_file = resource.spelling == Spelling::RkeFile;
    let embedded = if is_file { None } else { resource.get("cluster_yaml") };
    let has_own_nodes = resource.get("nodes").is_some();
    let embedded = embedded.map(|it| if has_own_nodes { it } else { it.vital() });
    let value = embedded.as_ref().and_then(|it| embedded_file(it, open));
    let file = value.as_ref().map(|it| View::root(it, Spelling::RkeFile, resource.report));
    let section = |key: &str| match (resource.get(key), file.as_ref().and_then(|it| it.get(key))) {
        (Some(own), Some(lost)) => {
            lost.skip("the resource's own block replaces this part of `cluster_yaml`");
            Some(own)
        }
        (own, other) => own.or(other),
    };

    if let Some(view) = section("cluster_name")
        && let Some(name) = view.name()
    {
        match check_cluster_name(name) {
            Ok(()) => draft.name = name.into(),
            Err(why) => view.skip(why),
        }
    }
    if let Some(services) = section("services") {
        rke_services::kubelet(&services, &mut draft.defaults);
        rke_control_plane::services(&services, draft);
    }
    super::section::version(section("kubernetes_version"), draft);
    section("authentication").inspect(|it| rke_control_plane::authentication(it, draft));
    rke_services::local_dns(section("dns"), &mut draft.defaults);
    section("nodes").inspect(|it| rke_nodes::nodes(it, draft));
    rke_services::spare_the_control_plane(resource, draft);
    section("private_registries").iter().flat_map(View::items).for_each(|it| registry(&it, draft));
    resource.get("upgrade_strategy").inspect(|it| rollout(it, draft));

    resource.ignore(SUMMARIES);
    for view in file.iter().chain([resource]) {
        LEFT.iter().for_each(|(keys, why)| view.leave(keys, why));
    }
    if let Some(file) = &file {
        file.leave(
            "upgrade_strategy",
            "the provider always overwrites this part of `cluster_yaml`",
        );
        file.leave_the_rest(IGNORED);
    } else if is_file {
        resource.leave_the_rest(IGNORED);
    }
    if let Some(view) = embedded.filter(|_| resource.report.has_refused())
        && let Kind::Unknown(unknown) = &view.value.kind
        && let Unknown::Partial { cause, .. } = &**unknown
    {
        view.refuse(cause);
    }
}

fn embedded_file(view: &View, open: Option<Open>) -> Option<Value> {
    let inline = |text: &str| Source {
        name: format!("`cluster_yaml` of {}", view.place().file),
        text: text.into(),
    };
    let unknown =
        if let Kind::Unknown(unknown) = &view.value.kind { Some(&**unknown) } else { None };
    let source = match (unknown, open) {
        (Some(Unknown::File(path)), Some(open)) => {
            open(path).map_or_else(|it| view.fail(it), Some)?
        }
        (Some(Unknown::Partial { text, .. }), _) => inline(text),
        _ => inline(view.raw_text()?),
    };
    match yaml::parse(&source) {
        Ok(documents) => yaml::rke(&documents, &source, view.report),
        Err((place, why)) => {
            view.report.refuse(place.as_ref(), why);
            None
        }
    }
}

fn registry(entry: &View, draft: &mut Draft) {
    let url = entry.get("url");
    let read = url.as_ref().map_or(Some(("docker.io".into(), false)), common::url);
    let Some((address, has_login)) = read else { return entry.skip("its `url` is not known") };
    entry.ignore("user");
    only_as(entry, "is_default", "false", "it is about RKE's own images");
    entry.leave("ecr_credential_plugin", "it holds credentials; set up the kubelet's own plug-in");
    match entry.get("password").or(url.filter(|_| has_login)) {
        Some(login) => {
            let host = common::registry_host(&address);
            common::registry(entry, host, &[], Some(&login), &mut draft.defaults)
        }
        None => entry.skip("a registry with no password needs no setting"),
    }
}

fn rollout(strategy: &View, draft: &mut Draft) {
    let mut set = |view: &View, path: &str, value| put(view, &mut draft.more, check, path, value);
    if let Some(view) = strategy.get("max_unavailable_worker")
        && let Some(text) = view.name()
    {
        if text.trim_end_matches('%').parse::<i64>().is_ok_and(|it| it <= 0) {
            view.refuse("it must be more than 0, for RKE too");
        }
        set(&view, "rollout.maxUnavailable", text.parse::<u64>().map_or(json!(text), Into::into));
    }
    only_as(strategy, "max_unavailable_controlplane", "1", "control planes go one at a time");
    strategy.leave("drain", "Drover drains a node whenever the change needs it, and only then");
    let Some(drain) = strategy.get("drain_input") else { return };
    for (key, field) in [("force", "evictUnmanaged"), ("delete_local_data", "deleteEmptyDirData")] {
        if let Some(view) = drain.get(key)
            && let Some(is_on) = view.switch()
        {
            set(&view, &format!("rollout.drain.{field}"), json!(is_on));
        }
    }
    if let Some(view) = drain.get("timeout")
        && let Some(seconds) = view.number()
    {
        set(&view, "rollout.drain.timeout", json!(format!("{seconds}s")));
    }
    only_as(&drain, "ignore_daemon_sets", "true", "a drain always passes over DaemonSets");
    only_as(&drain, "grace_period", "-1", "each pod gets its own grace period");
}
