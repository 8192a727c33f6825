//! One node: its record, and what lives only as long as this coordinator does.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use drover_engine::Time;
use drover_engine::message::{Order, Report};
use drover_engine::planner::{Agent, Cluster, Drain, GateRun, Observed, Stage, Wait};
use drover_proto::credentials::Holder;
use drover_proto::now;
use drover_proto::text::one_line;
use drover_proto::v1::{self, CheckResult, to_agent};
use drover_spec::{Digest, MAX_DISKS, NodeConfig};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;

use super::Goal;
use super::allowance::Allowance;
use super::records::NodeRecord;
use super::volumes::Storage;

/// Plans for specs that were never applied must not pile up.
const MAX_CHECKS: usize = 4;
const MAX_CHECK_LINES: usize = 50;
const MAX_DISK_JSON: usize = 600;
const CHECK_TIMEOUT: Duration = Duration::from_secs(45);

/// Holds `None` until the agent answers, and closes if it goes away.
pub type Answer = watch::Receiver<Option<Arc<CheckResult>>>;

pub struct Node {
    pub record: NodeRecord,
    pub goal: Goal,
    pub zone: String,
    pub seen: Observed,
    /// Whether this machine has had a Node, however briefly.
    pub had_node: bool,
    pub wait: Option<Wait>,
    /// What its agent says that it is failing to do.
    pub trouble: String,
    /// Its settings that something else on the machine overrides.
    pub rivals: Vec<v1::Rival>,
    /// Another machine has shown up with this node's key.
    pub impostor: Option<String>,
    pub session: Option<Session>,
    pub allowance: Allowance,
    pub sync: Sync,
    pub storage: Storage,
    pub joining: Joining,
    /// Of its control plane, as last reported.
    pub certificates_expire: Option<Time>,
    pub drain: Option<(AbortOnDropHandle<()>, Arc<Notify>)>,
    pub gate: Option<(GateRun, AbortOnDropHandle<()>)>,
    pub prover: Option<Box<crate::proof::Prover>>,
}

/// How the node's join goes, as of the executor's last pass.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Joining {
    #[default]
    No,
    Waiting(String),
    Doing(String),
    /// It is tried again, and at once after an apply or an outage of the API.
    Failed(String),
}

/// Keeping the Node's labels, taints and cordon in step.
#[derive(Default)]
pub struct Sync {
    pub due: bool,
    pub running: bool,
    pub error: Option<String>,
    pub recent_repairs: VecDeque<Time>,
    /// Until when Drover leaves the Node's labels to whoever keeps changing them, and which.
    pub conflict: Option<(Time, String)>,
}

/// An agent's open stream. Dropping it ends the stream.
pub struct Session {
    pub id: u64,
    coordinator: String,
    /// Boxed, since the channel sets room aside for 32 of them.
    outgoing: mpsc::Sender<Box<v1::ToAgent>>,
    pub sent: Option<Order>,
    pub told_maintenance: Option<bool>,
    pub holder: Holder,
    /// The CAs that the agent trusts, or has been told to fetch.
    pub trusted: Vec<Digest>,
    pub pong: Arc<Notify>,
    checks: HashMap<Digest, Check>,
    errands: HashMap<u64, oneshot::Sender<v1::ErrandResult>>,
    /// The agent speaks this coordinator's protocol, and not only an earlier one.
    pub is_current: bool,
    reserved: Option<Box<v1::Reservations>>,
    told_claims: BTreeMap<String, String>,
    requests_sent: u64,
}

struct Check {
    id: u64,
    asked: Time,
    answer: watch::Sender<Option<Arc<CheckResult>>>,
}

impl Session {
    pub fn new(
        id: u64,
        coordinator: String,
        holder: Holder,
        outgoing: mpsc::Sender<Box<v1::ToAgent>>,
    ) -> Session {
        let (trusted, pong, checks) = Default::default();
        Session {
            id,
            coordinator,
            outgoing,
            sent: None,
            told_maintenance: None,
            holder,
            trusted,
            pong,
            checks,
            errands: HashMap::new(),
            is_current: false,
            reserved: None,
            told_claims: BTreeMap::new(),
            requests_sent: 0,
        }
    }

    /// False if the agent is not reading. The caller tries again later, so nothing queues up for it.
    pub fn send(&self, message: to_agent::Message) -> bool {
        let message = v1::ToAgent { coordinator: self.coordinator.clone(), message: Some(message) };
        self.outgoing.try_send(Box::new(message)).is_ok()
    }

    /// Asks the agent to check `config`, unless it is at it already or was asked less than `fresh` ago.
    pub fn check(&mut self, digest: Digest, config: &NodeConfig, fresh: Duration) -> Answer {
        if let Some(check) = self.checks.get(&digest) {
            let (age, pending) = (now().since(check.asked), check.answer.borrow().is_none());
            if pending && age >= CHECK_TIMEOUT {
                let problems = vec![format!(
                    "its agent did not answer the check in {}s",
                    CHECK_TIMEOUT.as_secs()
                )];
                check.answer.send_replace(Some(Arc::new(CheckResult {
                    problems,
                    ..CheckResult::default()
                })));
            }
            if pending || age < fresh {
                return check.answer.subscribe();
            }
        } else if self.checks.len() >= MAX_CHECKS {
            let oldest = self.checks.values().map(|check| check.id).min();
            self.checks.retain(|_, check| Some(check.id) != oldest);
        }
        self.requests_sent += 1;
        self.send(to_agent::Message::Check(v1::Check {
            id: self.requests_sent,
            config: config.to_json(),
        }));
        let (answer, receiver) = watch::channel(None);
        self.checks.insert(digest, Check { id: self.requests_sent, asked: now(), answer });
        receiver
    }

    /// Returns whether they were news, which the answers so far did not heed.
    pub fn reserve(&mut self, reservations: v1::Reservations) -> bool {
        let is_news = self.reserved.as_deref() != Some(&reservations)
            && self.send(to_agent::Message::Reservations(reservations.clone()));
        if is_news {
            self.reserved = Some(Box::new(reservations));
            self.checks.retain(|_, check| check.answer.borrow().is_none());
        }
        is_news
    }

    /// Only the new ones, so that a volume which is being recycled does not get its claim back.
    pub fn tell_claims(&mut self, claims: &BTreeMap<String, String>) {
        if self.told_claims == *claims {
            return;
        }
        let new: HashMap<_, _> = claims
            .clone()
            .into_iter()
            .filter(|(key, _)| !self.told_claims.contains_key(key))
            .collect();
        if new.is_empty() || self.send(to_agent::Message::Claims(v1::Claims { claims: new })) {
            self.told_claims.clone_from(claims);
        }
    }

    /// `None` if the agent is not reading. The answer closes if it goes away.
    pub fn errand(
        &mut self,
        key: &str,
        task: v1::errand::Task,
    ) -> Option<oneshot::Receiver<v1::ErrandResult>> {
        self.requests_sent += 1;
        let (sender, answer) = oneshot::channel();
        self.errands.retain(|_, asker| !asker.is_closed());
        self.errands.insert(self.requests_sent, sender);
        let errand = v1::Errand { id: self.requests_sent, key: key.into(), task: Some(task) };
        self.send(to_agent::Message::Errand(errand)).then_some(answer)
    }

    pub fn end_errand(&mut self, result: v1::ErrandResult) {
        if let Some(asker) = self.errands.remove(&result.id) {
            drop(asker.send(result));
        }
    }

    pub fn answer(&mut self, mut result: CheckResult) {
        result.formats = result.formats.iter().take(MAX_DISKS).map(|line| one_line(line)).collect();
        result.disks = result.disks.filter(|json| json.len() <= MAX_DISKS * MAX_DISK_JSON);
        for lines in [
            &mut result.problems,
            &mut result.notes,
            &mut result.paths_in_use,
            &mut result.restarts,
            &mut result.obstacles,
            &mut result.rules,
            &mut result.unforeseeable,
            &mut result.crossed_thresholds,
            &mut result.shrinks,
        ] {
            *lines = lines.iter().take(MAX_CHECK_LINES).map(|line| one_line(line)).collect();
        }
        if let Some(check) = self.checks.values().find(|check| check.id == result.id) {
            check.answer.send_replace(Some(Arc::new(result)));
        }
    }
}

impl Node {
    pub fn new(record: NodeRecord) -> Node {
        Node {
            record,
            goal: Goal::default(),
            zone: String::new(),
            seen: Observed::new(Cluster::Unreachable, now()),
            had_node: false,
            wait: None,
            trouble: String::new(),
            rivals: Vec::new(),
            impostor: None,
            session: None,
            allowance: Allowance::default(),
            sync: Sync::default(),
            storage: Storage::default(),
            joining: Joining::No,
            certificates_expire: None,
            drain: None,
            gate: None,
            prover: None,
        }
    }

    pub fn set_record(&mut self, record: NodeRecord) {
        if record.state.have.config != self.record.state.have.config {
            // A check is about the way from what the node had then.
            self.session.iter_mut().for_each(|session| session.checks.clear());
            self.sync.conflict = None;
            self.sync.recent_repairs.clear();
        }
        self.had_node &= record.key == self.record.key;
        self.record = record;
    }

    /// What was found or begun under other rules no longer counts.
    pub fn start_afresh(&mut self) {
        (self.drain, self.gate, self.seen.gate, self.seen.assessment) = (None, None, None, None);
        self.seen.drain = Drain::Waiting("the cordon".into());
        if let Some(session) = &mut self.session {
            session.checks.retain(|_, check| {
                let answer = check.answer.borrow();
                answer.as_ref().is_none_or(|it| it.problems.is_empty() && it.obstacles.is_empty())
            });
        }
    }

    /// Its agent is connected, and knows the proof and what the fleet's disks and keys need.
    pub fn has_current_agent(&self) -> bool {
        self.session.as_ref().is_some_and(|it| it.is_current)
    }

    pub fn is_publishing(&self) -> bool {
        self.record.state.stage() == Some(&Stage::Publishing)
    }

    /// What a report says besides the trial's state. Returns whether its storage is news.
    pub fn take_remarks(&mut self, wire: v1::Report) -> bool {
        self.trouble = one_line(&wire.trouble);
        self.certificates_expire = wire.certificates_expire.map(Time);
        let tidy = |rival: &v1::Rival| v1::Rival {
            setting: one_line(&rival.setting),
            value: rival.value.as_deref().map(one_line),
            why: one_line(&rival.why),
        };
        self.rivals = wire.rivals.iter().take(MAX_CHECK_LINES).map(tidy).collect();
        self.storage.set_report(wire.storage)
    }

    pub fn set_report(&mut self, report: Report) {
        if let Some(session) =
            self.session.as_mut().filter(|_| report.generation < self.record.state.generation)
        {
            // The agent may have been too busy to take the order.
            session.sent = None;
        }
        self.seen.agent = match &self.seen.agent {
            Agent::Connected { report: known, .. } if *known == report => return,
            Agent::Connected { since, .. } => {
                Agent::Connected { since: *since, report, reported: now() }
            }
            Agent::Offline { .. } => Agent::Connected { since: now(), report, reported: now() },
        };
        self.seen.assessment = None;
        self.seen.judge(now());
    }

    pub fn disconnect(&mut self) {
        self.session = None;
        self.seen.agent = Agent::Offline { since: now() };
        self.seen.assessment = None;
        self.seen.judge(now());
    }
}
