//! Which steps of the proof a change calls for on one node, and whether the node can run them.

use drover_spec::{Change, Digest, Disruption, ProofSteps};

use super::{Case, Impact};

pub fn weigh(case: &Case<'_>, impact: &mut Impact) {
    let changes = || impact.changes.iter().filter(|it| it.rule.needs_proof());
    if changes().next().is_none() && !impact.restart {
        return;
    }
    let possible = match (case.dormant || !case.has_kubernetes, case.agent_proves) {
        (true, true) => ProofSteps::CONNECTION,
        (true, false) => ProofSteps::NONE,
        (false, true) => ProofSteps::ALL,
        (false, false) => ProofSteps::WITH_POD,
    };
    let proof = possible.within(case.policy.proof());
    // Mounts and disks differ from node to node, and it is the same risk for all of them.
    let is_tuning =
        |it: &&Change| it.setting.starts_with("kubelet.") || it.setting.starts_with("host.");
    let mut kind = case.checked.map(|it| it.platform.clone()).unwrap_or_default();
    let mut variant = String::new();
    for change in changes().filter(is_tuning) {
        kind += &format!("\n{}", change.setting);
        variant += &format!("\n{:?}", change.new);
    }
    (impact.kind, impact.variant) = (number(&kind), number(&(kind + &variant)));
    impact.no_pod = proof.needs_pod().then(|| why_no_pod(case, impact)).flatten();
    impact.proof = proof;
}

fn number(text: &str) -> u64 {
    u64::from_str_radix(&Digest::of(text.as_bytes()).short(), 16).unwrap_or_default()
}

fn why_no_pod(case: &Case<'_>, impact: &Impact) -> Option<String> {
    let (name, checked) = (case.name, case.checked?);
    if !case.agent_proves {
        return Some(format!("the agent on {name} is too old; upgrade it"));
    }
    if checked.sandbox_image.is_empty() {
        return Some(format!(
            "the runtime on {name} names no sandbox image; use containerd or CRI-O"
        ));
    }
    let drains = impact.class() >= Disruption::Drain;
    let staying =
        case.pods.iter().filter(|it| it.takes_room() && !(drains && it.is_evicted_by_drain()));
    let later = checked.allocatable.as_ref().map_or(u64::MAX, |it| it.pods);
    let most = case.node?.max_pods.min(later);
    (staying.count() as u64 >= most).then(|| {
        format!("{name} has no room for one more pod, with {most} allowed; move a pod off it")
    })
}
