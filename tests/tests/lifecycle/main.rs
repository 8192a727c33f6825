//! The life of one cluster, from blank machines on. Each stage starts from what the last has left.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod addons;
mod components;
mod creation;
mod hand_edits;
mod shrinking;
mod snapshots;
mod upgrade;

use std::collections::BTreeMap;
use std::time::Instant;

use drover_tests::blank::{self, Blank};
use drover_tests::kube::kubectl;
use drover_tests::lab::on;
use drover_tests::{Ran, eventually};

const PLANES: [&str; 3] = ["c1", "c2", "c3"];
const VIP: &str = "10.77.0.100";
const SCHEDULER: &str = "/etc/kubernetes/manifests/kube-scheduler.yaml";
/// Keys of `etcd` that the cluster has from its first start.
const ETCD: &str = "args: {snapshot-count: 9000}, env: {GOGC: '90'}, binds: ['/srv:/extra:ro']";

/// The cluster, and the spec that it has.
struct Life {
    fleet: Blank,
    release: String,
    api_server: String,
    /// The keys of `kubernetes`.
    section: BTreeMap<&'static str, String>,
    /// More top-level keys.
    rest: String,
    programs: String,
}

impl Life {
    fn spec(&self) -> String {
        let section: String =
            self.section.iter().map(|(key, value)| format!("{key}: {value}\n")).collect();
        let spec = Blank::spec(&self.release, &self.api_server, &section) + &self.rest;
        spec.replace("defaults:\n", &format!("defaults:\n  host: {{{}}}\n", self.programs))
    }

    #[track_caller]
    fn set(&mut self, key: &'static str, value: &str) -> Ran {
        self.section.insert(key, value.into());
        self.fleet.apply(&self.spec())
    }

    #[track_caller]
    fn await_calm(&self) {
        eventually("every node is healthy and in sync", 180, || {
            let nodes = self.fleet.json("nodes");
            kubectl(&["get", "--raw", "/readyz", "--request-timeout", "2s"]).code == Some(0)
                && nodes
                    .as_array()
                    .unwrap()
                    .iter()
                    .all(|it| it["health"] == "healthy" && it["inSync"] == true)
        });
    }
}

fn api_server(node: &str) -> String {
    on(node, "pidof kube-apiserver || true")
}

#[track_caller]
fn assert_etcd_is_tuned(node: &str) {
    on(
        node,
        "cd /proc/$(pidof etcd); grep -qa snapshot-count=9000 cmdline; grep -qa GOGC=90 environ; grep -q ' /extra ro' mountinfo",
    );
}

/// How often the node has begun to run that command of kubeadm's, since it booted.
fn kubeadm_runs(node: &str, command: &str) -> usize {
    let log = on(node, "journalctl --boot --identifier systemd --output cat");
    let is_start =
        |it: &&str| it.starts_with("Started") && it.contains(&format!("kubeadm {command}"));
    log.lines().filter(is_start).count()
}

fn holder() -> &'static str {
    let holders: Vec<_> =
        PLANES.into_iter().filter(|it| on(it, "ip -brief address").contains(VIP)).collect();
    assert_eq!(holders.len(), 1, "{holders:?}");
    holders[0]
}

/// Its name, the earlier stages that it needs besides `creation`, and its code.
type Stage = (&'static str, &'static [&'static str], fn(&mut Life));

const STAGES: [Stage; 14] = [
    ("creation", &[], creation::one_apply_makes_a_cluster_that_runs_a_pod),
    ("failover", &[], creation::the_address_outlives_its_holder),
    ("bad-flag", &[], components::a_bad_flag_stops_at_the_first_control_plane),
    ("add-ons", &[], addons::add_ons_come_in_order_and_only_what_drover_made_goes),
    ("api-service", &[], addons::an_api_service_becomes_available_and_goes),
    ("encryption", &[], components::a_secret_leaves_etcds_bytes),
    ("restore", &["encryption"], snapshots::a_deleted_object_comes_back_from_the_bucket),
    ("upgrade", &["encryption"], upgrade::an_upgrade_keeps_the_budget_and_survives_the_coordinator),
    ("webhook", &[], components::every_api_server_asks_the_webhook_about_tokens),
    (
        "dead-member",
        &[],
        shrinking::no_member_is_disturbed_while_another_is_down_under_a_live_kubelet,
    ),
    ("shrinking", &[], shrinking::nodes_leave_down_to_the_last_control_plane),
    ("expiry", &["shrinking"], components::a_certificate_near_its_end_is_renewed_unasked),
    (
        "renewal",
        &["encryption", "shrinking"],
        components::certificates_are_renewed_and_a_key_is_rotated,
    ),
    ("lockout", &["shrinking"], components::a_change_that_locks_the_kubelet_out_is_taken_back),
];

/// All of them, or those in `DROVER_STAGES` with what they need.
fn chosen_stages() -> Vec<Stage> {
    let Ok(asked) = std::env::var("DROVER_STAGES") else { return STAGES.into() };
    let mut names = vec!["creation"];
    for name in asked.split(',') {
        let stage = STAGES.iter().find(|it| it.0 == name);
        let (name, needs, _) = stage.unwrap_or_else(|| panic!("there is no stage `{name}`"));
        names.push(name);
        names.extend(*needs);
    }
    STAGES.into_iter().filter(|it| names.contains(&it.0)).collect()
}

#[test]
fn a_cluster_is_created_changed_restored_upgraded_and_shrunk() {
    let [release, _] = blank::releases();
    let mut life = Life {
        fleet: Blank::enrolled(&["c1", "c2", "c3", "w1"]),
        release,
        api_server: "enable-aggregator-routing: true".into(),
        section: BTreeMap::new(),
        rest: String::new(),
        programs: String::new(),
    };
    for (name, _, stage) in chosen_stages() {
        let began = Instant::now();
        stage(&mut life);
        life.await_calm();
        eprintln!("{name}: {}s", began.elapsed().as_secs());
    }
}
