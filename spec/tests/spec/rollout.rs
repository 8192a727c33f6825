//! Policies, budgets, windows and gates.

use std::time::Duration;

use drover_spec::{DrainPolicy, Gate, OnFailure, RolloutPolicy, WorkloadKind};

use crate::{cluster, loaded, with_pool};

fn policy(keys: &str) -> RolloutPolicy {
    loaded(&with_pool(&format!("rollout: {{{keys}}}"))).cluster.pools[0].rollout.clone()
}

#[track_caller]
fn assert_opens(windows: &str, cases: &[(&str, Option<&str>)]) {
    let policy = policy(&format!("windows: [{windows}]"));
    for (now, opens) in cases {
        assert_eq!(
            policy.closed_until(now.parse().unwrap()),
            opens.map(|opens| opens.parse().unwrap()),
            "at {now}"
        );
    }
}

#[test]
fn a_pool_overrides_single_keys() {
    let cluster = cluster(
        "rollout: {soak: 0s, canary: 3, onFailure: Pause, topologyKey: zone, drain: {timeout: 1m}, windows: [{days: Sat}]}
pools: [{name: p, rollout: {canary: null, topologyKey: null, drain: {evictUnmanaged: true}, windows: []}}]",
    );
    let expected = RolloutPolicy {
        soak: Duration::ZERO,
        on_failure: OnFailure::Pause,
        drain: DrainPolicy {
            evict_protected: false,
            timeout: Duration::from_secs(60),
            delete_empty_dir_data: false,
            evict_unmanaged: true,
        },
        ..RolloutPolicy::default()
    };
    assert_eq!(cluster.pools[0].rollout, expected);
}

#[test]
fn budgets_round_down_but_never_to_zero() {
    let cluster = cluster(
        "pools: [{name: a}, {name: b, rollout: {maxUnavailable: 4}}, {name: c, roles: [etcd, worker]}]",
    );
    let budgets = |pool: usize| [0, 5, 29].map(|size| cluster.pools[pool].budget(size));
    assert_eq!([0, 1, 2].map(budgets), [[1, 1, 1], [1, 1, 2], [4, 4, 4]]);
}

#[test]
fn a_window_belongs_to_the_day_on_which_it_opens() {
    // 2026-01-02 is a Friday.
    assert_opens(
        "{days: Mon-Fri, hours: '22:00-04:00'}",
        &[
            ("2026-01-02T21:59:59Z", Some("2026-01-02T22:00Z")),
            ("2026-01-02T22:00Z", None),
            ("2026-01-03T03:59:59Z", None),
            ("2026-01-03T04:00Z", Some("2026-01-05T22:00Z")),
            ("2026-01-05T01:00Z", Some("2026-01-05T22:00Z")),
        ],
    );
    assert_opens(
        "{days: Wed}, {days: Sat-Mon}",
        &[("2026-01-02T12:00Z", Some("2026-01-03T00:00Z")), ("2026-01-05T23:59Z", None)],
    );
    assert_opens("", &[("2026-01-02T12:00Z", None)]);
}

#[test]
fn windows_follow_the_wall_clock_when_it_changes() {
    // Berlin skips 02:00 to 03:00 on 2026-03-29, and repeats that hour on 2026-10-25.
    let berlin = |hours| format!("{{days: Sun, hours: '{hours}', timeZone: Europe/Berlin}}");
    assert_opens(
        &berlin("02:30-04:00"),
        &[
            ("2026-03-28T12:00Z", Some("2026-03-29T01:00Z")),
            ("2026-03-29T02:00Z", Some("2026-04-05T00:30Z")),
        ],
    );
    assert_opens(&berlin("02:00-03:00"), &[("2026-03-22T12:00Z", Some("2026-04-05T00:00Z"))]);
    assert_opens(
        &berlin("02:00-03:00"),
        &[
            ("2026-10-25T00:00Z", None),
            ("2026-10-25T01:59Z", None),
            ("2026-10-25T02:00Z", Some("2026-11-01T01:00Z")),
        ],
    );
}

#[test]
fn gates_have_defaults_and_short_forms() {
    let gates = "gates: [{probePod: {image: 'pause:3.10'}}, {http: 'http://{address}:80/{node}'}, {http: {url: 'https://example.com'}},
                 {workload: {name: web}}, {workload: {kind: daemonset, namespace: net, name: cni}}, {apiService: v1.a.io}]";
    assert_eq!(
        policy(gates).gates,
        [
            Gate::ProbePod {
                image: "pause:3.10".into(),
                command: vec![],
                namespace: "drover-system".into()
            },
            Gate::Http { url: "http://{address}:80/{node}".into() },
            Gate::Http { url: "https://example.com".into() },
            Gate::Workload {
                kind: WorkloadKind::Deployment,
                namespace: "default".into(),
                name: "web".into()
            },
            Gate::Workload {
                kind: WorkloadKind::DaemonSet,
                namespace: "net".into(),
                name: "cni".into()
            },
            Gate::ApiService { name: "v1.a.io".into() },
        ]
    );
}

#[test]
fn a_pool_replaces_the_skipped_steps_and_no_pod_means_no_later_step() {
    let steps = |pool: &str| {
        let body =
            format!("rollout: {{proof: {{skip: dns}}}}\npools: [{{name: p, rollout: {{{pool}}}}}]");
        cluster(&body).pools[0].rollout.proof().to_string()
    };
    assert_eq!(steps(""), "connection, pod, network, kubeletApi");
    assert_eq!(steps("proof: {skip: [pod]}"), "connection");
    assert_eq!(steps("proof: null"), "connection, pod, network, dns, kubeletApi");
    crate::assert_only(&crate::errors(&with_pool("rollout: {proof: {skip: [netwrk]}}")), "network");
}
