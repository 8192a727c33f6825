//! The few states that the dashboard tells apart. Each has a word and a sign as well as a colour.

use drover_proto::phase::{NodePhase, RolloutPhase};
use drover_proto::v1;
use maud::{Markup, html};

/// Those that most need a person come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Trouble,
    Offline,
    Changing,
    Waiting,
    /// The Kubernetes API is out of reach.
    Unknown,
    Aside,
    Settled,
}

impl State {
    pub const ALL: [State; 7] = [
        State::Settled,
        State::Changing,
        State::Waiting,
        State::Trouble,
        State::Offline,
        State::Unknown,
        State::Aside,
    ];

    pub fn of_node(node: &v1::Node) -> State {
        match node.typed_phase() {
            NodePhase::Unapproved | NodePhase::Booting => State::Waiting,
            NodePhase::Maintenance => State::Aside,
            NodePhase::Rebooting => State::Changing,
            _ if !node.connected => State::Offline,
            _ if node.trouble => State::Trouble,
            NodePhase::Draining
            | NodePhase::OnTrial
            | NodePhase::Labelling
            | NodePhase::Gating
            | NodePhase::Joining => State::Changing,
            NodePhase::Reverting | NodePhase::Drifted => State::Trouble,
            _ if node.health_unknown => State::Unknown,
            _ if !node.healthy => State::Trouble,
            // A canary that has the change, and is watched before the others follow.
            NodePhase::Waiting if node.in_sync && !node.busy => State::Changing,
            NodePhase::Waiting => State::Waiting,
            NodePhase::Settled => State::Settled,
            _ => State::Aside,
        }
    }

    pub fn of_rollout(phase: &str) -> State {
        match RolloutPhase::named(phase) {
            RolloutPhase::Completed => State::Settled,
            RolloutPhase::Running => State::Changing,
            RolloutPhase::Paused => State::Waiting,
            RolloutPhase::RollingBack | RolloutPhase::RolledBack => State::Trouble,
            _ => State::Aside,
        }
    }

    /// Also its class in the style sheet.
    pub fn word(self) -> &'static str {
        match self {
            State::Settled => "settled",
            State::Changing => "changing",
            State::Waiting => "waiting",
            State::Trouble => "trouble",
            State::Offline => "offline",
            State::Unknown => "unknown",
            State::Aside => "aside",
        }
    }

    pub fn sign(self) -> char {
        match self {
            State::Settled => '✓',
            State::Changing => '↻',
            State::Waiting => '…',
            State::Trouble => '!',
            State::Offline => '×',
            State::Unknown => '?',
            State::Aside => '–',
        }
    }

    pub fn badge(self, text: &str) -> Markup {
        html! { span.badge.(self.word()) { i aria-hidden="true" { (self.sign()) } (text) } }
    }
}

/// Its phase, unless that would hide what is wrong with it.
pub fn caption(node: &v1::Node) -> &str {
    match (State::of_node(node), node.typed_phase()) {
        (State::Offline, _) => "offline",
        (State::Trouble, NodePhase::Reverting | NodePhase::Drifted) => &node.phase,
        (State::Trouble, _) if node.trouble => "trouble",
        (State::Trouble, _) => "unhealthy",
        (State::Unknown, _) => "out of view",
        (State::Changing, NodePhase::Waiting) => "soaking",
        _ => &node.phase,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_has_its_settings_is_not_shown_as_well_unless_it_is() {
        let shown = |phase: &str, connected, health: &str| {
            let node = v1::Node {
                phase: phase.into(),
                connected,
                healthy: health == "healthy",
                ..Default::default()
            };
            (State::of_node(&node), caption(&node).to_owned())
        };
        assert_eq!(shown("settled", true, "healthy"), (State::Settled, "settled".into()));
        assert_eq!(
            shown("settled", true, "its kubelet is down"),
            (State::Trouble, "unhealthy".into())
        );
        assert_eq!(
            shown("settled", false, "its agent is offline"),
            (State::Offline, "offline".into())
        );
        assert_eq!(shown("rebooting", false, "its agent is offline").0, State::Changing);
    }

    #[test]
    fn a_canary_stands_out_from_those_that_wait_for_it() {
        let shown = |in_sync, busy| {
            let (phase, healthy) = ("waiting".into(), true);
            let node =
                v1::Node { phase, healthy, connected: true, in_sync, busy, ..Default::default() };
            (State::of_node(&node), caption(&node).to_owned())
        };
        assert_eq!(shown(true, false), (State::Changing, "soaking".into()));
        assert_eq!(shown(false, true), (State::Waiting, "waiting".into()));
        assert_eq!(shown(true, true).0, State::Waiting, "its reboot is still due");
    }
}
