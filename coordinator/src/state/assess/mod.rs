//! Puts a node before the engine, which says what a change would do to it.

mod admission;
pub mod case;
pub mod storage;
mod workloads;

use drover_engine::impact::{self, Findings, Impact};
use drover_proto::v1::CheckResult;

use self::case::Case;

pub fn impact(case: &Case<'_>) -> Impact {
    let of_engine = impact::Case {
        have: &case.have,
        want: case.want,
        findings: case.checked.map(findings),
        is_dormant: case.dormant,
        shortfalls: &case.shortfalls,
        has_stale_kubelet: case.stale_kubelet,
        has_lost_taint: case.lost_taint,
        reboot_due: case.reboot_due,
        has_kubernetes: case.has_kubernetes,
        has_current_agent: case.agent_proves,
        provisions: case.provisions,
        policy: case.policy,
    };
    impact::impact(&of_engine, case)
}

fn findings(checked: &CheckResult) -> Findings<'_> {
    Findings {
        kubelet_unchanged: checked.kubelet_unchanged,
        upgrades: checked.upgrades,
        resets_assignments: checked.resets_assignments,
        platform: &checked.platform,
        problems: &checked.problems,
        notes: &checked.notes,
        restarts: &checked.restarts,
        rules: &checked.rules,
        unforeseeable: &checked.unforeseeable,
        obstacles: &checked.obstacles,
        crossed_thresholds: &checked.crossed_thresholds,
        shrinks: &checked.shrinks,
    }
}
