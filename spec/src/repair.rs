//! A pool's `repair`: what is done to a node that stays ill.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::MaxUnavailable;
use crate::reader::Reader;
use crate::shape::Shape::{Choice, List};
use crate::shape::{DURATION, Section, TEXT, TEXTS, section};
use crate::tree::Node;
use crate::value::{ValueError, invalid, parse_bool, parse_choice, parse_timeout, word};

#[rustfmt::skip]
pub(crate) const REPAIR: Section = section("Repair", &[], &[
    ("after", DURATION, "How long a node must have been ill. Default: 5m."),
    ("steps", List(&Choice(&RepairStep::NAMES)), "They are tried in this order, however they are written. Default: all."),
    ("maxUnhealthy", TEXT, "With more ill nodes than this count or share, none is repaired. Rounded down, at least 1. Default: 20%."),
    ("conditions", TEXTS, "Conditions of a Node that make it ill while they are true, besides its being NotReady."),
]);

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RepairPolicy {
    pub after: Duration,
    pub steps: BTreeSet<RepairStep>,
    pub max_unhealthy: MaxUnavailable,
    pub conditions: BTreeSet<String>,
}

/// From the mildest on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RepairStep {
    Restart,
    Reboot,
    PowerCycle,
    Replace,
}

impl RepairStep {
    const ALL: [RepairStep; 4] =
        [RepairStep::Restart, RepairStep::Reboot, RepairStep::PowerCycle, RepairStep::Replace];
    const NAMES: [&str; 4] = ["restart", "reboot", "powerCycle", "replace"];

    fn parse(text: &str) -> Result<RepairStep, ValueError> {
        let name = parse_choice(text, &RepairStep::NAMES)?;
        Ok(RepairStep::ALL[RepairStep::NAMES.iter().take_while(|it| **it != name).count()])
    }
}

impl fmt::Display for RepairStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(RepairStep::NAMES[*self as usize])
    }
}

impl Default for RepairPolicy {
    fn default() -> RepairPolicy {
        RepairPolicy {
            after: Duration::from_mins(5),
            steps: RepairStep::ALL.into(),
            max_unhealthy: MaxUnavailable::Percent(20),
            conditions: BTreeSet::new(),
        }
    }
}

impl Reader<'_> {
    pub(crate) fn repair(&mut self, node: &Node) -> Option<RepairPolicy> {
        let usual = RepairPolicy::default();
        if node.as_map().is_none() {
            return self.parse(node, "`repair`", parse_bool)?.then_some(usual);
        }
        let record = self.record(node, "`repair`", &REPAIR)?;
        let steps = record.get("steps").map(|written| {
            let steps = self.list(Some(written), "`steps`");
            if steps.is_empty() {
                self.error(written.span, "`steps` is empty", "name a step, or remove `repair`");
            }
            steps.iter().filter_map(|it| self.parse(it, "`steps`", RepairStep::parse)).collect()
        });
        let conditions =
            record.get("conditions").map(|it| self.words(it, "conditions", ',', condition));
        Some(RepairPolicy {
            after: self.optional(&record, "after", parse_timeout).unwrap_or(usual.after),
            steps: steps.unwrap_or(usual.steps),
            max_unhealthy: self
                .optional(&record, "maxUnhealthy", MaxUnavailable::parse)
                .unwrap_or(usual.max_unhealthy),
            conditions: conditions.into_iter().flatten().collect(),
        })
    }
}

fn condition(text: &str) -> Result<String, ValueError> {
    let what = "a condition that makes a Node ill";
    if ["Ready", "NotReady"].contains(&text) {
        return Err(invalid(text, what, "leave it out, since NotReady always counts"));
    }
    word(text, "_-./", what, "write its type alone, such as KernelDeadlock")
}
