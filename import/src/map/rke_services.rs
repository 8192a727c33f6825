//! RKE's kubelet, and what all of its `services` have in common.

use std::collections::BTreeMap;

use super::common::only_as;
use super::kubelet;
use crate::draft::Draft;
use crate::settings::{Section, Settings};
use crate::view::View;

const STATIC_PODS: &str = "pod-manifest-path";

pub fn kubelet(services: &View, defaults: &mut Settings) {
    if let Some(view) = services.clone().vital().get("kubelet") {
        kubelet_flags(&view, defaults);
        view.leave("extra_binds", "these are binds into RKE's container, not mounts of the node");
        container(&view);
    }
}

pub fn container(service: &View) {
    service.leave("image infra_container_image", "it is about RKE's own containers");
    service.leave("extra_env", "it may hold secrets; a proxy belongs in `host.proxy`");
    service.leave(
        "win_extra_args win_extra_args_array win_extra_binds win_extra_env",
        "Drover does not manage Windows",
    );
}

fn kubelet_flags(service: &View, defaults: &mut Settings) {
    let typed = [("cluster_domain", "cluster-domain"), ("cluster_dns_server", "cluster-dns")];
    kubelet::typed(service, &typed, defaults);
    kubelet::switch(service.get("fail_swap_on"), "fail-swap-on", |it| it, defaults);
    only_as(service, "generate_serving_certificate", "false", "set `serverTLSBootstrap` instead");

    let mut flags = BTreeMap::<_, Vec<View>>::new();
    for (name, value) in extra_args(service) {
        flags.entry(kubelet::flag_name(name)).or_default().push(value);
    }
    for (flag, values) in flags {
        if defaults.get(Section::Args, &flag).is_some() {
            service.note(format!("`extra_args` overrides the key that also sets `--{flag}`"));
        }
        kubelet::set(&flag, &values, defaults);
    }
}

/// Each flag, once for each of its values.
pub fn extra_args<'a>(service: &View<'a>) -> Vec<(&'a str, View<'a>)> {
    let mut flags = service.entries("extra_args");
    match service.get("extra_args_array") {
        Some(view) if view.value.text().is_some() => {
            view.skip("it is JSON in a string; list the values under `args`")
        }
        _ => service.entries("extra_args_array").into_iter().for_each(|(name, values)| {
            flags.extend(values.items().into_iter().map(|it| (name, it)))
        }),
    }
    flags
}

/// With a cache on each node, RKE points every kubelet at that.
pub fn local_dns(dns: Option<View>, defaults: &mut Settings) {
    if let Some(address) = dns.and_then(|it| it.get("nodelocal.ip_address")) {
        address.note("it becomes `--cluster-dns`, as in RKE; the cache itself is an add-on");
        kubelet::set("cluster-dns", &[address], defaults);
    }
}

/// RKE's control plane is not made of static pods, but kubeadm's is.
pub fn spare_the_control_plane(cluster: &View, draft: &mut Draft) {
    let Some(path) = draft.defaults.remove(Section::Args, STATIC_PODS) else { return };
    for pool in &mut draft.pools {
        match pool.is_control_plane() {
            true => cluster.report.note(
                cluster.place(),
                format!(
                    "left `--{STATIC_PODS}` out of control-plane pools: it would stop their pods"
                ),
            ),
            false => pool.settings.set(Section::Args, STATIC_PODS, path.clone()),
        }
    }
}
