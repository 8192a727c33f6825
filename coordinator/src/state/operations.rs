//! The stored operations, and how far each has come in this term.

use std::collections::{BTreeMap, HashMap, HashSet};

use drover_engine::operation::{Activity, Answer, Operation, Outcome, Reason, State, Work};
use drover_engine::planner::Claim;
use drover_proto::phase::OperationPhase;
use drover_proto::text::timestamp;
use drover_proto::v1;

/// After so many, whoever follows an operation is told that it needs a person.
const FAILURES_WAITED_OUT: u32 = 2;

#[derive(Default)]
pub struct Operations {
    stored: BTreeMap<u64, Operation>,
    /// Observed: the effects that this coordinator has begun, by operation.
    effects: HashMap<u64, Begun>,
    /// Derived by the executor's last pass.
    activities: HashMap<u64, Activity>,
    /// Derived from `stored`, since each pass asks for every node.
    drained: HashSet<String>,
    paused: HashSet<String>,
}

struct Begun {
    step: u32,
    answer: Option<Result<Answer, String>>,
}

impl Operations {
    pub fn get(&self, id: u64) -> Option<&Operation> {
        self.stored.get(&id)
    }

    /// Oldest first.
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Operation> {
        self.stored.values()
    }

    pub fn open(&self) -> impl Iterator<Item = &Operation> {
        self.all().filter(|it| it.is_open())
    }

    pub fn claims(&self) -> Vec<Claim> {
        self.open().filter_map(Operation::claim).collect()
    }

    pub fn keeps_drained(&self, node: &str) -> bool {
        self.drained.contains(node)
    }

    pub fn has_paused_work_for(&self, node: &str) -> bool {
        self.paused.contains(node)
    }

    fn effect_of(&self, operation: &Operation) -> Option<&Begun> {
        self.effects.get(&operation.id).filter(|it| it.step == operation.step)
    }

    pub fn answer_to(&self, operation: &Operation) -> Option<&Result<Answer, String>> {
        self.effect_of(operation)?.answer.as_ref()
    }

    /// Returns false if this step's effect has begun already.
    pub fn begin_effect(&mut self, operation: &Operation) -> bool {
        let is_new = self.effect_of(operation).is_none();
        if is_new {
            self.effects.insert(operation.id, Begun { step: operation.step, answer: None });
        }
        is_new
    }

    /// With no answer, the effect is begun again.
    pub fn end_effect(&mut self, operation: &Operation, answer: Option<Result<Answer, String>>) {
        if self.effect_of(operation).is_none() {
            return;
        }
        match answer {
            Some(_) => self.effects.insert(operation.id, Begun { step: operation.step, answer }),
            None => self.effects.remove(&operation.id),
        };
    }

    pub fn set_activities(&mut self, activities: Vec<(u64, Activity)>) {
        self.activities = activities.into_iter().collect();
    }

    /// Returns the nodes that are now kept drained and were not, or the other way round.
    pub(super) fn absorb(&mut self, changes: Vec<(u64, Option<Operation>)>) -> Vec<String> {
        if changes.is_empty() {
            return Vec::new();
        }
        for (id, change) in changes {
            match change {
                Some(operation) => self.stored.insert(id, operation),
                None => self.stored.remove(&id),
            };
        }
        self.effects.retain(|id, _| self.stored.get(id).is_some_and(Operation::is_open));
        let mut drained = HashSet::new();
        let mut paused = HashSet::new();
        for operation in self.open() {
            drained.extend(operation.work.keeps_drained().map(Into::into));
            match &operation.work {
                Work::Reboot(it) if operation.paused => paused.extend(it.nodes.iter().cloned()),
                Work::Release(it) if operation.paused => drop(paused.insert(it.node.clone())),
                _ => {}
            }
        }
        let changed = drained.symmetric_difference(&self.drained).cloned().collect();
        self.drained = drained;
        self.paused = paused;
        changed
    }

    pub fn view(&self, operation: &Operation) -> v1::Operation {
        let activity = self.activities.get(&operation.id).filter(|_| operation.is_open());
        let is_retried_soon = operation.is_resting()
            && operation.failures <= FAILURES_WAITED_OUT
            && !matches!(operation.work, Work::Join(_));
        let (phase, message) = match (&operation.state, activity) {
            (State::Ended(Outcome::Done(text)), _) => (OperationPhase::Done, text.clone()),
            (State::Ended(Outcome::Failed(why)), _) => (OperationPhase::Failed, why.clone()),
            (State::Ended(Outcome::CalledOff(why)), _) => (OperationPhase::CalledOff, why.clone()),
            (_, None) => (OperationPhase::Running, "is about to begin".into()),
            (_, Some(Activity::Doing(effect))) => (OperationPhase::Running, effect.to_string()),
            (_, Some(Activity::Waiting(reason))) => {
                let phase = match reason {
                    Reason::Paused => OperationPhase::Paused,
                    Reason::Failing(_) if !is_retried_soon => OperationPhase::Failing,
                    _ => OperationPhase::Waiting,
                };
                (phase, reason.to_string())
            }
        };
        let advice = match (&operation.state, activity) {
            (State::Resting { until, .. }, Some(Activity::Waiting(Reason::Failing(_)))) => {
                let mut advice = format!("it is tried again at {}", timestamp(*until));
                if operation.can_be_called_off() {
                    advice +=
                        &format!(", unless you run `drover operation cancel {}`", operation.id);
                }
                Some(advice)
            }
            (_, Some(Activity::Waiting(reason))) => reason.advice(),
            _ => None,
        };
        v1::Operation {
            id: operation.id,
            kind: operation.work.kind().into(),
            subject: operation.work.subject(),
            author: operation.author.clone(),
            began: timestamp(operation.began),
            phase: phase.as_str().into(),
            message,
            since: timestamp(operation.since),
            advice: advice.unwrap_or_default(),
        }
    }
}
