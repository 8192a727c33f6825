//! The fleet as `nodes`, `status`, `explain` and `history` show it.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use drover_engine::message::Progress;
use drover_engine::planner::{
    Agent, Cordon, Health, Labels, Management, Mode, Reason, Stage, Wait,
};
use drover_proto::phase::{NodePhase, RolloutPhase};
use drover_proto::text::{one_line, some_of, timestamp};
use drover_proto::{now, v1};

use super::node::{Joining, Node};
use super::records::{Revision, cause_of};
use super::{Fleet, certificates, due};
use crate::error::Error;
use crate::kubernetes;
use crate::kubernetes::selector::Selector;

const MAX_WARNINGS: usize = 20;
const MAX_OPERATIONS: usize = 20;
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

impl Fleet {
    pub fn node_view(&self, name: &str, node: &Node) -> v1::Node {
        let state = &node.record.state;
        let pool = self.pool_of(node);
        let (phase, message) = self.phase(node);
        let same =
            node.goal.want.filter(|want| want.config == state.have.config && state.job().is_none());
        let problem = problem(node);
        let reason = node.wait.as_ref().map(|it| &it.reason);
        let trouble = matches!(reason, Some(Reason::Setback(_) | Reason::Refused(_)))
            || (problem.is_some()
                && !matches!(node.joining, Joining::Doing(_) | Joining::Waiting(_)));
        let hold = hold(node);
        let drain = drain(node);
        let offline_since = match node.seen.agent {
            Agent::Offline { since } => timestamp(node.record.offline_since.unwrap_or(since)),
            Agent::Connected { .. } => String::new(),
        };
        let by_hand = drain.as_ref().filter(|_| phase == NodePhase::Maintenance).or(hold.as_ref());
        let message = match (problem.or(by_hand.cloned()), reason) {
            (Some(text), _) => text,
            (None, Some(reason)) => reason.to_string(),
            (None, None) => message.to_owned(),
        };
        v1::Node {
            name: name.to_owned(),
            pool: pool.map(|pool| pool.name.clone()),
            connected: node.session.is_some(),
            in_sync: is_in_sync(node) && !self.is_deferred(node),
            revision: same.unwrap_or(state.have).revision,
            phase: phase.as_str().to_owned(),
            message,
            trouble,
            healthy: node.seen.health().is_available(),
            health_unknown: node.seen.health() == Health::ApiUnreachable,
            offline_since,
            hold: hold.unwrap_or_default(),
            drain: drain.unwrap_or_default(),
            drained: matches!(state.mode, Mode::Parked { .. }),
            runtime: (self.observed.cluster.as_ref().and_then(|it| it.node(name)))
                .map(|it| one_line(&it.runtime))
                .unwrap_or_default(),
            health: node.seen.health().to_string(),
            facts: Some(node.record.facts.clone()),
            upkeep: Some(node.upkeep),
            busy: state.job().is_some()
                || state.reboot_due
                || node.goal.want.is_some_and(|it| it.config != state.have.config),
            last_error: state
                .setback
                .as_ref()
                .map(|last| format!("{} ({})", last.why, timestamp(last.at)))
                .unwrap_or_default(),
            waiting: node.wait.as_ref().map(|wait| waiting(name, wait)),
            zone: Some(&node.zone)
                .filter(|it| !it.is_empty())
                .or_else(|| self.labels(name, node)?.get(ZONE_LABEL))
                .cloned()
                .unwrap_or_default(),
        }
    }

    /// The Node's own where it is in view, and else those that the node has confirmed.
    fn labels(&self, name: &str, node: &Node) -> Option<&BTreeMap<String, String>> {
        let live =
            self.observed.cluster.as_ref().and_then(|cache| cache.node(name)).map(|it| &it.labels);
        live.or_else(|| Some(&self.configs().get(&node.record.state.have.config)?.labels))
    }

    /// Machines that wait at network boot come last, and have no labels.
    pub fn select(&self, selector: &Selector) -> Vec<v1::Node> {
        let none = BTreeMap::new();
        let enrolled = self.nodes.iter();
        let enrolled = enrolled
            .filter(|(name, node)| selector.matches(self.labels(name, node).unwrap_or(&none)));
        let waiting = self.observed.lobby.views(now()).filter(|_| selector.matches(&none));
        enrolled.map(|(name, node)| self.node_view(name, node)).chain(waiting).collect()
    }

    /// Newest first.
    pub fn newest_events(&self, request: &v1::EventsRequest) -> Vec<v1::Event> {
        let is_asked_for = |it: &&v1::Event| request.node.is_empty() || it.node == request.node;
        self.events()
            .iter()
            .rev()
            .filter(is_asked_for)
            .take(request.tail as usize)
            .cloned()
            .collect()
    }

    pub fn phase<'a>(&self, node: &'a Node) -> (NodePhase, &'a str) {
        let state = &node.record.state;
        let reverting = node
            .seen
            .report()
            .is_some_and(|report| matches!(report.progress, Progress::Reverting(_)));
        let phase = match &state.mode {
            _ if reverting => NodePhase::Reverting,
            Mode::Parking { .. } | Mode::Working { stage: Stage::Draining, .. } => {
                NodePhase::Draining
            }
            Mode::Parked { .. } => NodePhase::Maintenance,
            _ if state.skip.is_some() => NodePhase::Skipped,
            Mode::Working {
                stage: Stage::Baseline | Stage::Trying | Stage::Confirming { .. },
                ..
            } => NodePhase::OnTrial,
            Mode::Working { stage: Stage::Cancelling | Stage::Failing { .. }, .. } => {
                NodePhase::Reverting
            }
            Mode::Working { stage: Stage::Publishing, .. } => NodePhase::Labelling,
            Mode::Working { stage: Stage::Rebooting { .. }, .. } => NodePhase::Rebooting,
            Mode::Working { stage: Stage::Probing | Stage::Returning, .. } => NodePhase::Gating,
            Mode::Idle if let Joining::Doing(what) | Joining::Waiting(what) = &node.joining => {
                return (NodePhase::Joining, what);
            }
            Mode::Idle if node.joining != Joining::No => NodePhase::Joining,
            Mode::Idle => match (node.record.management, node.goal.pool, &node.wait) {
                _ if node.is_held() => NodePhase::Held,
                (_, _, Some(_)) => NodePhase::Waiting,
                (Management::Held, ..) if state.have.revision > self.rollout().revision => {
                    return (
                        NodePhase::Held,
                        "ahead of the restored spec, and left as it is until an apply",
                    );
                }
                (Management::Held, ..) => {
                    return (NodePhase::Held, "left as it is after the restore, until an apply");
                }
                (Management::Released, ..) => {
                    return (NodePhase::Released, "left alone until an apply lists it");
                }
                (_, None, _) => {
                    return (NodePhase::Unassigned, "no pool has it, so it keeps what it has");
                }
                (Management::Waiting, ..) => {
                    return (NodePhase::Unmanaged, "left as it is until an apply lists it");
                }
                _ if self.is_deferred(node) => {
                    return (NodePhase::Deferred, "left as it is until an apply includes its pool");
                }
                _ if is_in_sync(node) => NodePhase::Settled,
                _ if self.rollout().goal().is_none() => {
                    return (NodePhase::Held, "left as it was when the rollout was aborted");
                }
                _ => NodePhase::Drifted,
            },
        };
        (phase, "")
    }

    pub fn status(&self) -> v1::Status {
        let count = |test: &dyn Fn(&Node) -> bool| {
            u32::try_from(self.nodes.values().filter(|node| test(node)).count()).unwrap_or(u32::MAX)
        };
        let (message, fault) = cause_of(self.rollout());
        v1::Status {
            cluster: self.cluster_name().unwrap_or_default().into(),
            revision: self.rollout().revision,
            phase: if self.rollout().revision == 0 {
                RolloutPhase::None.as_str()
            } else {
                RolloutPhase::of(self.rollout()).as_str()
            }
            .to_owned(),
            message,
            fault,
            nodes: count(&|_| true),
            connected: count(&|node| node.session.is_some()),
            in_sync: count(&|node| is_in_sync(node) && !self.is_deferred(node)),
            waiting: self.pass().headline.as_ref().map(|(name, wait)| waiting(name, wait)),
            warnings: self.warnings(),
            kubernetes: due::status(self),
            continues: self
                .revisions()
                .get(&self.rollout().revision)
                .and_then(|it| it.continues)
                .unwrap_or(0),
            operations: (self.operations.open().filter(|it| !it.work.is_routine()))
                .take(MAX_OPERATIONS)
                .map(|it| self.operations.view(it))
                .collect(),
            pools: self.pool_statuses(),
            api_is_out: self.outage().is_some(),
            quiet: self.nodes.values().all(is_quiet),
            catching_up: count(&is_catching_up),
        }
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(
            self.derived
                .trouble
                .iter()
                .chain(&self.pass().secrets_fault)
                .chain(&self.observed.roll_warning)
                .cloned(),
        );
        warnings.extend(self.keys_in_no_backup());
        warnings.extend(self.disks_on_two_nodes());
        match &self.observed.cluster {
            None if self.section().is_some() => {}
            None => warnings.push(kubernetes::WITHOUT_ACCESS.into()),
            Some(cache) => warnings.extend(cache.outage()),
        }
        if self.on_hold().next().is_some() {
            let ahead = self
                .on_hold()
                .filter(|(_, node)| node.record.state.have.revision > self.rollout().revision);
            let ahead: Vec<_> = ahead
                .map(|(name, node)| {
                    format!("{name} (revision {})", node.record.state.have.revision)
                })
                .collect();
            let ahead = if ahead.is_empty() {
                String::new()
            } else {
                format!("; ahead of the restored spec: {}", some_of(&ahead, 5))
            };
            warnings.push(format!("restored from a backup, so every node is held until you apply the spec that you want{ahead}"));
        }
        warnings.extend(self.nodes_left_behind());
        let faults = self.governing_spec().into_iter().flat_map(|spec| &spec.faults);
        warnings.extend(
            faults.map(|it| format!("the spec stays in force, and would be refused now: {it}")),
        );
        warnings.extend(self.short_pools());
        warnings.extend(self.warnings_of_machines());
        let routine = self.operations.open().filter(|it| it.work.is_routine());
        warnings.extend(routine.filter_map(|it| it.reported_failure().map(Into::into)));
        let expiry = certificates::first_expiry(self).filter(|it| certificates::is_near(*it));
        warnings.extend(expiry.map(|it| {
            format!(
                "a control plane's certificate ends on {}; {}",
                timestamp(it),
                certificates::renewal_advice(self, it)
            )
        }));
        let endings = super::lifetimes::endings(self, now());
        warnings.extend(endings.iter().map(|it| format!("{}; {}", it.what, it.fix)));
        // Watchers ask after every pass, so only the few nodes that share an id are sorted.
        let ids = || {
            let all = self.nodes.iter().map(|(name, node)| (name, &node.record.facts.machine_id));
            all.filter(|(_, id)| !id.is_empty())
        };
        let mut seen = HashSet::with_capacity(self.nodes.len());
        let shared: HashSet<_> = ids().map(|(_, id)| id).filter(|id| !seen.insert(*id)).collect();
        let mut by_machine_id = BTreeMap::<_, Vec<_>>::new();
        for (name, id) in ids().filter(|(_, id)| shared.contains(id)) {
            by_machine_id.entry(id).or_default().push(name);
        }
        warnings.extend(by_machine_id.values().map(|names| {
            format!(
                "{} share one /etc/machine-id; empty that file in the image that they came from",
                some_of(names, 5)
            )
        }));
        warnings.extend(
            self.nodes
                .iter()
                .filter_map(|(name, node)| Some(format!("{name}: {}", problem(node)?))),
        );
        warnings.extend(self.nodes.iter().flat_map(|(name, node)| {
            node.storage.warnings.iter().map(move |warning| format!("{name}: {warning}"))
        }));
        if warnings.len() > MAX_WARNINGS {
            let more = warnings.split_off(MAX_WARNINGS).len();
            warnings.push(format!("{more} more; see `drover nodes`"));
        }
        warnings
    }

    /// The nodes that a person or the rollout has set aside, so that no one forgets them.
    fn nodes_left_behind(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let mut deferred = Vec::new();
        let mut passed = BTreeSet::new();
        for (name, node) in &self.nodes {
            lines.extend(
                hold(node).into_iter().chain(drain(node)).map(|it| format!("{name}: {it}")),
            );
            deferred.extend(self.is_deferred(node).then_some(name));
            let is_behind =
                self.rollout().is_open() && self.rollout().is_forward() && node.wait.is_some();
            let pool = self.pool_of(node).map(|it| &it.name);
            passed.extend(pool.filter(|it| is_behind && self.rollout().passed.contains(*it)));
        }
        lines.extend(passed.iter().map(|pool| {
            format!("later pools have gone on without pool {pool}, which catches up when its nodes are back")
        }));
        if !deferred.is_empty() {
            let names = some_of(&deferred, 5);
            lines.push(format!(
                "the spec has changes for {names} that wait for an apply without --pool"
            ));
        }
        lines
    }

    pub fn explain(&self, name: &str) -> Result<v1::Explanation, Error> {
        let node = self.node(name)?;
        let mut current = self.config(node.record.state.have.config).settings();
        current.extend(
            node.rivals.iter().filter_map(|it| Some((it.setting.clone(), it.value.clone()?))),
        );
        let version = node.goal.want.or(node.goal.resolved).unwrap_or(node.record.state.have);
        let wanted = self.config(version.config).settings();
        let resolver = self.resolver(version.revision);
        let origins = resolver
            .spec
            .as_ref()
            .zip(resolver.place(name, &node.record))
            .map(|(spec, at)| spec.origins(at));
        let sources: BTreeMap<_, _> =
            origins.into_iter().flatten().map(|it| (it.setting, it.location.to_string())).collect();
        let settings =
            current.keys().chain(wanted.keys()).collect::<BTreeSet<_>>().into_iter().map(|name| {
                v1::Setting {
                    name: name.clone(),
                    wanted: wanted.get(name).cloned(),
                    current: current.get(name).cloned(),
                    source: sources.get(name).cloned().unwrap_or_default(),
                }
            });
        Ok(v1::Explanation { node: Some(self.node_view(name, node)), settings: settings.collect() })
    }

    pub fn history(&self) -> Vec<v1::Revision> {
        self.revisions().values().map(Revision::view).collect()
    }
}

impl Revision {
    pub fn view(&self) -> v1::Revision {
        v1::Revision {
            revision: self.number,
            author: self.author.clone(),
            time: timestamp(self.time),
            outcome: self.outcome.as_str().to_owned(),
            message: match &self.purpose {
                Some(purpose) if self.message.is_empty() => format!("it was started {purpose}"),
                _ => self.message.clone(),
            },
            note: self.note.clone(),
            commit: match &self.commit {
                Some(commit) if commit.is_modified => format!("{}-modified", commit.id),
                Some(commit) => commit.id.clone(),
                None => String::new(),
            },
        }
    }
}

/// The node has all that it should, on the host and on its Node.
pub fn is_in_sync(node: &Node) -> bool {
    let state = &node.record.state;
    node.goal.want.or(node.goal.resolved).is_none_or(|want| want.config == state.have.config)
        && state.job().is_none()
        && node.trouble.is_empty()
        && node.rivals.is_empty()
        && node.joining == Joining::No
        && !node.seen.has_drifted()
        && node.seen.node().is_none_or(|kube| matches!(kube.labels, Labels::InSync(_)))
}

fn is_quiet(node: &Node) -> bool {
    let state = &node.record.state;
    let in_trial = state.stage().is_some_and(|it| it.is_trial() || *it == Stage::Baseline);
    let uncordoning = !state.cordon && node.seen.cordon() == Cordon::Ours;
    !(in_trial && node.session.is_some()) && state.stage() != Some(&Stage::Draining) && !uncordoning
}

/// A node that was resumed a moment ago counts, although the planner has not looked at it yet.
fn is_catching_up(node: &Node) -> bool {
    let state = &node.record.state;
    let is_under_way = match (&state.mode, node.wait.as_ref().map(|it| &it.reason)) {
        (Mode::Working { .. }, _) => true,
        (Mode::Parking { .. } | Mode::Parked { .. }, _) => !node.goal.maintenance,
        (Mode::Idle, Some(Reason::Held)) => hold(node).is_none(),
        (Mode::Idle, Some(Reason::Check | Reason::Uncordon)) => true,
        (Mode::Idle, _) => !is_quiet(node),
    };
    is_under_way && node.session.is_some()
}

fn hold(node: &Node) -> Option<String> {
    let by_command = node.record.state.hold.as_ref();
    let by_command =
        by_command.map(|it| format!("held by {} until {}", it.author, timestamp(it.until)));
    by_command
        .or(node.seen.own_hold.map(|it| format!("held on the machine until {}", timestamp(it))))
}

fn drain(node: &Node) -> Option<String> {
    let order = node.record.drain.as_ref()?;
    Some(format!("drained by {} at {}: {}", order.author, timestamp(order.time), order.reason))
}

/// What is wrong with a node, whatever the rollout is doing.
fn problem(node: &Node) -> Option<String> {
    let expires = node.record.certificate_expires;
    let labels = node.seen.node().and_then(|kube| match &kube.labels {
        Labels::Behind(Some(error)) => {
            Some(format!("its labels, taints or volumes are out of step: {error}"))
        }
        _ => None,
    });
    let expired =
        (matches!(node.seen.agent, Agent::Offline { .. }) && expires < now()).then(|| {
            format!(
                "its certificate expired on {}; run `drover-agent join` on it with a new token",
                timestamp(expires)
            )
        });
    let nameless = (node.seen.health() == Health::NoNode).then(|| Health::NoNode.to_string());
    (Some(node.trouble.clone()).filter(|trouble| !trouble.is_empty()))
        .or(if let Joining::Failed(why) = &node.joining { Some(why.clone()) } else { None })
        .or_else(|| node.rivals.first().map(|it| format!("{}: {}", it.setting, it.why)))
        .or(labels)
        .or(expired)
        .or(nameless)
        .or_else(|| node.impostor.clone())
}

fn waiting(name: &str, wait: &Wait) -> v1::Waiting {
    v1::Waiting {
        node: name.to_owned(),
        reason: wait.reason.to_string(),
        since: timestamp(wait.since),
        until: wait.until.map(timestamp).unwrap_or_default(),
        advice: wait.reason.advice(name).unwrap_or_default(),
    }
}

impl Fleet {
    /// A warning for each pool with fewer connected nodes than its `size`.
    pub fn short_pools(&self) -> Vec<String> {
        let pools = self.governing_spec().map_or(&[][..], |spec| &spec.pools);
        if pools.iter().all(|pool| pool.size.is_none()) {
            return Vec::new();
        }
        let mut counts = vec![(0, 0); pools.len()];
        for node in self.nodes.values() {
            if let Some((enrolled, connected)) = node.goal.pool.and_then(|it| counts.get_mut(it)) {
                *enrolled += 1;
                *connected += usize::from(node.session.is_some());
            }
        }
        let short = pools.iter().zip(counts).filter_map(|(pool, (enrolled, connected))| {
            let name = &pool.name;
            let size = pool.size.filter(|size| connected < *size && pool.machines.is_none())?;
            Some(format!(
                "pool {name} is short of its size of {size}: {enrolled} enrolled, {connected} connected"
            ))
        });
        short.collect()
    }
}
