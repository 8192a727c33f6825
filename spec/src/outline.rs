//! What differs between two specs, apart from the settings of nodes: pools, policies, machines and maintenance.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use humantime::format_duration;

use crate::machines::{Bmc, Machines};
use crate::quantity::format_size;
use crate::{
    Cluster, Digest, Gate, Maintenance, OnFailure, Pool, RepairPolicy, RolloutPolicy, Window,
};

const DAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];

/// By flat name. A key that is not set has no entry.
type Keys = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    pub key: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

/// With no `old` spec, every pool is new. Of a new pool's policy, only what is not the default is listed.
pub fn differences(old: Option<&Cluster>, new: &Cluster) -> Vec<Difference> {
    let mut found = compare(&old.map(keys).unwrap_or_default(), &keys(new));
    let kept_order = |of: &Cluster, beside: &Cluster| {
        list(of.pools.iter().map(|it| &it.name).filter(|it| beside.pool(it).is_some()))
    };
    if let Some(old) = old {
        let before = keys_of([("the pools' order", kept_order(old, new))]);
        let after = keys_of([("the pools' order", kept_order(new, old))]);
        found.extend(compare(&before, &after));
    }
    found.extend(of_policies(old, new));
    found.extend(of_maintenance(
        &old.map(|it| it.maintenance.clone()).unwrap_or_default(),
        &new.maintenance,
    ));
    found
}

/// What changes alike in every pool is listed once, as `rollout`.
fn of_policies(old: Option<&Cluster>, new: &Cluster) -> Vec<Difference> {
    let default = RolloutPolicy::default();
    let of_pool = |pool: &Pool| {
        let before = old.and_then(|it| it.pool(&pool.name)).map_or(&default, |it| &it.rollout);
        compare(&policy_keys(before), &policy_keys(&pool.rollout))
    };
    let by_pool: Vec<_> = new.pools.iter().map(of_pool).collect();
    let mut shared = by_pool.first().cloned().unwrap_or_default();
    shared.retain(|it| by_pool.iter().all(|of_pool| of_pool.contains(it)));
    let mut own = Vec::new();
    for (pool, differences) in new.pools.iter().zip(by_pool) {
        for difference in differences.into_iter().filter(|it| !shared.contains(it)) {
            let key = format!("pools.{}.{}", pool.name, difference.key);
            own.push(Difference { key, ..difference });
        }
    }
    [shared, own].concat()
}

/// The lists can be long, so only the entries that come or go are named.
fn of_maintenance(old: &Maintenance, new: &Maintenance) -> Vec<Difference> {
    let only_in = |one: &Maintenance, other: &Maintenance| {
        let addresses = one.addresses.difference(&other.addresses).map(ToString::to_string);
        keys_of([
            (
                "maintenance.nodes",
                list(one.names.difference(&other.names).cloned().chain(addresses)),
            ),
            ("maintenance.cidrs", list(one.cidrs.difference(&other.cidrs))),
        ])
    };
    [compare(&only_in(old, new), &Keys::new()), compare(&Keys::new(), &only_in(new, old))].concat()
}

fn compare(old: &Keys, new: &Keys) -> Vec<Difference> {
    let all: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let difference = |key: &String| Difference {
        key: key.clone(),
        old: old.get(key).cloned(),
        new: new.get(key).cloned(),
    };
    all.into_iter().map(difference).filter(|it| it.old != it.new).collect()
}

fn keys_of<K: Display>(entries: impl IntoIterator<Item = (K, String)>) -> Keys {
    let set = entries.into_iter().filter(|(_, value)| !value.is_empty());
    set.map(|(key, value)| (key.to_string(), value)).collect()
}

fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|it| it.to_string()).collect::<Vec<_>>().join(", ")
}

fn keys(spec: &Cluster) -> Keys {
    let notify = spec.notify.as_ref();
    let mut keys = keys_of([
        ("notify", list(notify.map(|it| &it.webhook))),
        ("notify.stalledAfter", list(notify.map(|it| format_duration(it.stalled_after)))),
    ]);
    for pool in &spec.pools {
        let own = pool_keys(pool).map(|(key, value)| (format!("pools.{}{key}", pool.name), value));
        keys.extend(keys_of(own));
        let own = [pool.machines.as_ref().map(machine_keys), pool.repair.as_ref().map(repair_keys)];
        let own = own.into_iter().flatten().flatten();
        keys.extend(own.map(|(key, value)| (format!("pools.{}.{key}", pool.name), value)));
        for node in &pool.nodes {
            let own = [
                ("address", list(node.address.filter(|_| node.name.is_some()))),
                ("mac", list(node.mac)),
                ("serial", list(&node.serial)),
                ("installDisk", list(&node.install_disk)),
                ("power", list(node.power.as_deref().map(bmc))),
            ];
            keys.extend(keys_of(
                own.map(|(key, value)| (format!("nodes.{}.{key}", node.id()), value)),
            ));
        }
    }
    keys
}

fn pool_keys(pool: &Pool) -> [(&'static str, String); 11] {
    let size = |bytes: u64| list((bytes > 0).then(|| format_size(bytes)));
    let ignored = pool.provision.iter().flat_map(|it| &it.ignore_preflight_errors);
    [
        ("", list(&pool.roles)),
        (".match.names", list(pool.matcher.iter().flat_map(|it| &it.names))),
        (".match.cidrs", list(pool.matcher.iter().flat_map(|it| &it.cidrs))),
        (".ephemeral", list(pool.ephemeral.then_some(true))),
        (".patching", list(pool.patching)),
        (".size", list(pool.size)),
        (".provision", list(pool.provision.is_some().then_some(true))),
        (".provision.ignorePreflightErrors", list(ignored)),
        (".requires.cores", list(Some(pool.requires.cores).filter(|it| *it > 0))),
        (".requires.memory", size(pool.requires.memory)),
        (".requires.disk", size(pool.requires.disk)),
    ]
}

fn machine_keys(machines: &Machines) -> Keys {
    let Machines { recipe, credentials, min, max, join_timeout, old_first, capacity, autoscaler } =
        machines;
    let own = [
        ("driver", recipe.driver.clone()),
        ("credentials", list(credentials)),
        ("min", min.to_string()),
        ("max", list(max)),
        ("joinTimeout", format_duration(*join_timeout).to_string()),
        ("replace", list(old_first.then_some("oldFirst"))),
        ("capacity", list(capacity.iter().map(|(name, amount)| format!("{name}: {amount}")))),
        ("autoscaler.unneededTime", list(autoscaler.unneeded_time.map(format_duration))),
        ("autoscaler.unreadyTime", list(autoscaler.unready_time.map(format_duration))),
        ("autoscaler.utilizationThreshold", list(autoscaler.utilization_threshold)),
    ];
    let options = recipe.options.as_object().into_iter().flatten().map(|(key, value)| {
        (format!("machines.options.{key}"), value.as_str().map_or(value.to_string(), Into::into))
    });
    keys_of(own.into_iter().map(|(key, value)| (format!("machines.{key}"), value)).chain(options))
}

fn repair_keys(repair: &RepairPolicy) -> Keys {
    let RepairPolicy { after, steps, max_unhealthy, conditions } = repair;
    keys_of([
        ("repair.after", format_duration(*after).to_string()),
        ("repair.steps", list(steps)),
        ("repair.maxUnhealthy", max_unhealthy.to_string()),
        ("repair.conditions", list(conditions)),
    ])
}

fn bmc(Bmc { address, credentials, ca, skip_verify, legacy_boot }: &Bmc) -> String {
    let ca = ca.as_ref().map(|it| format!("the CA {}", Digest::of(it.as_bytes()).short()));
    let login = [address.to_string(), format!("the secret {credentials}")];
    let switches =
        [skip_verify.then(|| "unverified".into()), legacy_boot.then(|| "legacy boot".into())];
    list(login.into_iter().chain(ca).chain(switches.into_iter().flatten()))
}

fn policy_keys(policy: &RolloutPolicy) -> Keys {
    // Taken apart, so that the compiler names a new field that is not shown.
    let RolloutPolicy {
        canary,
        soak,
        max_unavailable,
        health_timeout,
        reboot_timeout,
        on_failure,
        drain,
        topology_key,
        windows,
        gates,
        skipped_proof,
        hooks,
    } = policy;
    let on_failure = match on_failure {
        OnFailure::Rollback => "rollback",
        OnFailure::Pause => "pause",
    };
    let keys = [
        ("hooks", list(hooks.iter().map(|(hook, script)| format!("{hook}: {script}")))),
        ("canary", canary.to_string()),
        ("soak", format_duration(*soak).to_string()),
        ("maxUnavailable", max_unavailable.to_string()),
        ("healthTimeout", format_duration(*health_timeout).to_string()),
        ("rebootTimeout", format_duration(*reboot_timeout).to_string()),
        ("onFailure", on_failure.to_owned()),
        ("drain.timeout", format_duration(drain.timeout).to_string()),
        ("drain.deleteEmptyDirData", drain.delete_empty_dir_data.to_string()),
        ("drain.evictUnmanaged", drain.evict_unmanaged.to_string()),
        ("drain.evictProtected", drain.evict_protected.to_string()),
        ("topologyKey", list(topology_key)),
        ("windows", list(windows.iter().map(window))),
        ("gates", list(gates.iter().map(gate))),
        ("proof.skip", list(skipped_proof.names())),
    ];
    keys_of(keys.map(|(key, value)| (format!("rollout.{key}"), value)))
}

fn window(window: &Window) -> String {
    let days: Vec<_> = DAYS.into_iter().zip(window.days).filter(|it| it.1).map(|it| it.0).collect();
    let zone = window.time_zone.iana_name().unwrap_or("UTC");
    format!(
        "{} {} to {} {zone}",
        days.join(" "),
        window.start.strftime("%H:%M"),
        window.end.strftime("%H:%M")
    )
}

fn gate(gate: &Gate) -> String {
    match gate {
        Gate::ProbePod { command, namespace, .. } => format!("{gate} {command:?} in {namespace}"),
        _ => gate.to_string(),
    }
}
