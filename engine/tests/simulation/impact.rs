//! Gives the engine real settings for each model config, so that it judges a change as it does in the coordinator.

use drover_engine::impact::{Case, Findings, Impact, Workloads, impact};
use drover_engine::planner::Assessment;
use drover_spec::host::{KernelArgs, Sysctl};
use drover_spec::{Change, Digest, HostSetting, NodeConfig};

use crate::scenario::{Config, Flaw};
use crate::sim::Sim;

/// All that an assessment depends on. Each is made once, since a run asks thousands of times.
#[derive(PartialEq, Eq, Hash)]
pub struct Question {
    node: usize,
    have: Digest,
    to: Digest,
    is_stale: bool,
    reboot_due: bool,
    is_full: bool,
    platform: u64,
}

impl Workloads for Question {
    fn has_taint(&self, _: &Change) -> bool {
        false
    }

    fn is_free_of_pressure(&self) -> bool {
        true
    }

    fn storage_problems(&self) -> Vec<String> {
        Vec::new()
    }

    fn weigh_pods(&self, _: &mut Impact) {}

    fn drain_blockers(&self) -> Vec<String> {
        Vec::new()
    }

    fn why_no_pod(&self, _: bool) -> Option<String> {
        self.is_full.then(|| "it is full".into())
    }
}

fn settings(config: &Config) -> NodeConfig {
    let mount = format!(
        r#"{{"mounts": [{{"path": "/a", "source": {{"tmpfs": {{"size": {}}}}}}}]}}"#,
        config.mounts
    );
    let mut settings = NodeConfig::from_json(&mount).unwrap();
    settings.labels.insert("config".into(), config.digest.short());
    settings.kubelet.args.insert("v".into(), vec![config.kubelet.to_string()]);
    settings.host = vec![
        HostSetting::KernelArgs(KernelArgs(vec![config.kernel.to_string()])),
        HostSetting::Sysctl(Sysctl {
            name: "vm.swappiness".into(),
            value: config.host.to_string(),
        }),
    ];
    settings
}

impl Sim {
    pub fn assessment(&mut self, node: usize, to: Digest) -> Assessment {
        let is_stale = self.watched(node).seen.report().unwrap().needs_restart;
        let state = &self.store.nodes[node].state;
        let host = &self.hosts[node];
        let question = Question {
            node,
            have: state.have.config,
            to,
            is_stale,
            reboot_due: state.reboot_due,
            is_full: host.is_full,
            platform: host.platform,
        };
        if let Some(known) = self.assessments.get(&question) {
            return known.clone();
        }
        let want = self.config(to);
        let problems = Vec::from_iter(
            (want.flaw == Some(Flaw::Refused)).then(|| "an unknown flag".to_owned()),
        );
        let platform = question.platform.to_string();
        let case = Case {
            have: &settings(&self.config(question.have)),
            want: &settings(&want),
            findings: Some(Findings {
                problems: &problems,
                platform: &platform,
                ..Findings::default()
            }),
            is_dormant: false,
            shortfalls: &[],
            has_stale_kubelet: is_stale,
            has_lost_taint: false,
            reboot_due: question.reboot_due,
            has_kubernetes: self.scenario.kubernetes,
            has_current_agent: true,
            provisions: false,
            policy: &self.scenario.pools[self.scenario.nodes[node].pool].policy,
        };
        let assessment = impact(&case, &question).assessment(to);
        self.assessments.insert(question, assessment.clone());
        assessment
    }
}

#[test]
fn a_change_that_needs_a_newer_agent_is_refused_and_names_the_upgrade() {
    let config = NodeConfig::default().digest();
    let question = Question {
        node: 0,
        have: config,
        to: config,
        is_stale: false,
        reboot_due: false,
        is_full: false,
        platform: 0,
    };
    let problems = |has_current_agent| {
        let case = Case {
            have: &NodeConfig::default(),
            want: &NodeConfig::default(),
            findings: Some(Findings { upgrades: true, ..Findings::default() }),
            is_dormant: false,
            shortfalls: &[],
            has_stale_kubelet: false,
            has_lost_taint: false,
            reboot_due: false,
            has_kubernetes: true,
            has_current_agent,
            provisions: false,
            policy: &Default::default(),
        };
        impact(&case, &question).problems
    };
    assert_eq!(problems(true), [""; 0]);
    assert!(problems(false)[0].ends_with("upgrade that first"));
}
