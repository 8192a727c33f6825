//! What a kubelet makes of its files and flags together.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::catalog::{DEFAULT_EVICTION_HARD, FLAGS};
use super::flags::flag_value;
use super::{field_of_flag, parse_cpu_list};
use crate::KubeletSettings;
use crate::quantity::parse_milli;
use crate::setting::put;

type Config = Map<String, Value>;
type Flags = BTreeMap<String, Vec<String>>;

/// The config that a kubelet runs with, given its `--config` file, its drop-ins in order, and its flags.
///
/// The only default that is filled in is `evictionHard`, because that one depends on where it is set. A flag
/// whose value does not parse is left out.
pub fn effective(main: Option<&Config>, drop_ins: &[Config], flags: &Flags) -> Config {
    let mut config = Config::new();
    let main_has = |field| main.and_then(|main| main.get(field)).unwrap_or(&Value::Null);
    if main_has("evictionHard").is_null() || main_has("mergeDefaultEvictionSettings") == true {
        config.insert("evictionHard".to_owned(), DEFAULT_EVICTION_HARD.into_iter().collect());
    }
    for (field, value) in main.into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        merge(&mut config, field, value);
    }
    for (field, value) in drop_ins.iter().flatten() {
        merge(&mut config, field, value);
    }
    for (name, values) in flags {
        let Some((flag, field)) = FLAGS.get(name.as_str()).zip(field_of_flag(name)) else {
            continue;
        };
        match flag_value(name, flag.ty, values) {
            Ok(gates) if field == "featureGates" => merge(&mut config, field, &gates),
            Ok(value) => put(&mut config, &field.split('.').collect::<Vec<_>>(), value),
            Err(_) => {}
        }
    }
    config.retain(|field, _| field != "apiVersion" && field != "kind");
    config
}

/// A JSON merge patch, as the kubelet applies a drop-in.
fn merge(into: &mut Config, key: &str, value: &Value) {
    match (into.get_mut(key), value) {
        (_, Value::Null) => drop(into.remove(key)),
        (Some(Value::Object(old)), Value::Object(new)) => {
            new.iter().for_each(|(key, value)| merge(old, key, value))
        }
        _ => drop(into.insert(key.to_owned(), value.clone())),
    }
}

/// The value at a dotted path from the catalog.
pub fn lookup<'a>(config: &'a Config, field: &str) -> Option<&'a Value> {
    let mut keys = field.split('.');
    let top = config.get(keys.next()?)?;
    keys.try_fold(top, |value, key| value.get(key))
}

/// The fields of `ours.config` that a flag from elsewhere would silently beat, each with that flag. A flag
/// that `ours.args` also sets does not count, and neither does one that gives the very same value.
pub fn hidden_fields(ours: &KubeletSettings, foreign: &Flags) -> Vec<(String, String)> {
    let mut hidden = Vec::new();
    for (name, values) in foreign {
        let own_flag = ours.args.get(name).map(Vec::as_slice);
        if name == "feature-gates" {
            // Gates merge by key, so a flag of ours only helps for the gates that it names.
            let all = [values, own_flag.unwrap_or_default()].concat();
            hidden.extend(
                overridden(&ours.config, name, &all).into_iter().map(|field| (field, name.clone())),
            );
        } else if own_flag.is_none() {
            hidden.extend(
                overridden(&ours.config, name, values)
                    .into_iter()
                    .map(|field| (field, name.clone())),
            );
        }
    }
    hidden
}

/// The fields of `config` that lose their value to this flag.
pub(crate) fn overridden(config: &Config, name: &str, values: &[String]) -> Vec<String> {
    let Some((flag, field)) = FLAGS.get(name).zip(field_of_flag(name)) else { return Vec::new() };
    let Some(wanted) = lookup(config, field) else { return Vec::new() };
    match (flag_value(name, flag.ty, values), wanted) {
        (Ok(gates), Value::Object(wanted)) if field == "featureGates" => wanted
            .iter()
            .filter(|(gate, wanted)| gates.get(gate).is_some_and(|set| set != *wanted))
            .map(|(gate, _)| format!("{field}.{gate}"))
            .collect(),
        (Ok(value), _) if flag.ty.same(&value, wanted) => Vec::new(),
        _ => vec![field.to_owned()],
    }
}

pub(crate) const CPU_STATE_FILE: &str = "cpu_manager_state";

/// The files in the kubelet's root folder that stop it from starting once its effective config has gone from
/// `before` to `after`. The way back needs the same files deleted.
pub fn stale_state_files(before: &Config, after: &Config) -> Vec<&'static str> {
    let cpu = cpu_state(before) != cpu_state(after);
    let memory = memory_state(before) != memory_state(after);
    [(cpu, CPU_STATE_FILE), (memory, "memory_manager_state")]
        .into_iter()
        .filter_map(|(stale, file)| stale.then_some(file))
        .collect()
}

/// A manager's policy, unless it is the one that records nothing.
fn policy<'a>(config: &'a Config, field: &str) -> Option<&'a str> {
    config
        .get(field)?
        .as_str()
        .filter(|policy| !policy.is_empty() && !policy.eq_ignore_ascii_case("none"))
}

fn cpu_state(config: &Config) -> Option<impl PartialEq> {
    let policy = policy(config, "cpuManagerPolicy")?;
    let options = config
        .get("cpuManagerPolicyOptions")
        .and_then(Value::as_object)
        .filter(|options| !options.is_empty());
    let text = |field| lookup(config, field).and_then(Value::as_str);
    let listed =
        text("reservedSystemCPUs").and_then(|list| parse_cpu_list(list).ok()).unwrap_or_default();
    // Without a list, the kubelet sets aside as many whole CPUs as the reservations add up to.
    let milli: i128 = ["kubeReserved.cpu", "systemReserved.cpu"]
        .into_iter()
        .filter_map(|field| parse_milli(text(field)?).ok())
        .sum();
    let counted = listed.is_empty().then(|| milli.unsigned_abs().div_ceil(1000));
    Some((policy, options, listed, counted))
}

fn memory_state(config: &Config) -> Option<impl PartialEq> {
    Some((policy(config, "memoryManagerPolicy")?, config.get("reservedMemory")))
}
