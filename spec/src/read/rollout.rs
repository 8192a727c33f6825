//! `rollout`, for the cluster and for a pool.

use crate::reader::{Reader, Record};
use crate::tree::Node;
use crate::value::{
    ValueError, invalid, parse_bool, parse_choice, parse_duration, parse_int, parse_timeout,
};
use crate::{MAX_NODES, MaxUnavailable, OnFailure, ProofStep, RolloutPolicy, keys, names};

impl Reader<'_> {
    /// `base` with the keys of `node` on top. Null gives a key its built-in default back.
    pub(super) fn rollout(&mut self, node: Option<&Node>, base: &RolloutPolicy) -> RolloutPolicy {
        let mut policy = base.clone();
        let node = node.filter(|node| self.check_size(node, "`rollout`").is_some());
        let Some(record) = node.and_then(|node| self.record(node, "`rollout`", &keys::ROLLOUT))
        else {
            return policy;
        };
        let default = RolloutPolicy::default();

        self.set(&record, "canary", &mut policy.canary, default.canary, |text| {
            parse_count(text, 0)
        });
        self.set(&record, "soak", &mut policy.soak, default.soak, parse_duration);
        self.set(
            &record,
            "maxUnavailable",
            &mut policy.max_unavailable,
            default.max_unavailable,
            MaxUnavailable::parse,
        );
        self.set(
            &record,
            "healthTimeout",
            &mut policy.health_timeout,
            default.health_timeout,
            parse_timeout,
        );
        self.set(
            &record,
            "rebootTimeout",
            &mut policy.reboot_timeout,
            default.reboot_timeout,
            parse_timeout,
        );
        self.set(
            &record,
            "onFailure",
            &mut policy.on_failure,
            default.on_failure,
            parse_on_failure,
        );
        if let Some(drain) =
            record.get("drain").and_then(|node| self.record(node, "`drain`", &keys::DRAIN))
        {
            self.set(
                &drain,
                "timeout",
                &mut policy.drain.timeout,
                default.drain.timeout,
                parse_timeout,
            );
            self.set(
                &drain,
                "deleteEmptyDirData",
                &mut policy.drain.delete_empty_dir_data,
                false,
                parse_bool,
            );
            self.set(
                &drain,
                "evictUnmanaged",
                &mut policy.drain.evict_unmanaged,
                false,
                parse_bool,
            );
            self.set(
                &drain,
                "evictProtected",
                &mut policy.drain.evict_protected,
                false,
                parse_bool,
            );
        }
        if record.pair("proof").is_some() {
            let proof = record.get("proof").and_then(|it| self.record(it, "`proof`", &keys::PROOF));
            policy.skipped_proof =
                (self.list(proof.and_then(|it| it.get("skip")), "`skip`").iter())
                    .filter_map(|node| self.parse(node, "`skip`", parse_proof_step))
                    .collect();
        }
        if record.pair("topologyKey").is_some() {
            policy.topology_key = record
                .get("topologyKey")
                .and_then(|key| self.checked(key, "`topologyKey`", names::check_label_key));
        }
        if record.pair("windows").is_some() {
            policy.windows = self
                .list(record.get("windows"), "`windows`")
                .iter()
                .filter_map(|node| self.window(node))
                .collect();
        }
        if let Some(pair) = record.pair("hooks") {
            self.hooks(&pair.value, &mut policy.hooks);
        }
        if record.pair("gates").is_some() {
            policy.gates = self
                .list(record.get("gates"), "`gates`")
                .iter()
                .filter_map(|node| self.gate(node))
                .collect();
        }
        policy
    }

    fn set<T>(
        &mut self,
        record: &Record,
        key: &str,
        slot: &mut T,
        default: T,
        parse: fn(&str) -> Result<T, ValueError>,
    ) {
        if record.pair(key).is_some() {
            *slot = self.optional(record, key, parse).unwrap_or(default);
        }
    }
}

fn parse_count(text: &str, min: i64) -> Result<usize, ValueError> {
    parse_int(text, min, MAX_NODES as i64).map(|count| count as usize)
}

fn parse_on_failure(text: &str) -> Result<OnFailure, ValueError> {
    Ok(if parse_choice(text, &["rollback", "pause"])? == "pause" {
        OnFailure::Pause
    } else {
        OnFailure::Rollback
    })
}

fn parse_proof_step(text: &str) -> Result<ProofStep, ValueError> {
    let name = parse_choice(text, &ProofStep::NAMES)?;
    let step = ProofStep::ALL.into_iter().find(|step| step.name() == name);
    step.ok_or_else(|| invalid(text, "a step of the proof", "see `rollout.proof`"))
}
