//! A node gives up Drover's settings. The planner does that as a job, and this follows it.
//!
//! If it does not end well, the node is managed as it was before.

use serde::{Deserialize, Serialize};

use super::procedure::{Outcome, Procedure, Step};
use super::wait::Reason;
use super::world::Context;
use crate::planner::{self, Management};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    pub node: String,
    pub before: Management,
}

impl Procedure for Release {
    fn kind(&self) -> &'static str {
        "release"
    }

    fn subject(&self) -> String {
        self.node.clone()
    }

    fn step(&self, context: &Context<'_>) -> Step<Release> {
        let name = &self.node;
        let fail = |why: &str| Step::End(Outcome::Failed(format!("{name} is not released: {why}")));
        let Some(node) = context.node(name) else { return fail("it is not enrolled") };
        let is_bare = node.want.is_some_and(|want| want.config == node.state.have.config);
        match context.wait_of(name) {
            _ if is_bare && node.state.job().is_none() => Step::End(Outcome::Done(format!(
                "released {name}; it stays unmanaged until you apply a spec that lists it"
            ))),
            Some(planner::Reason::Refused(why) | planner::Reason::Setback(why)) => fail(why),
            Some(reason) => Step::Wait(Reason::Node(name.clone(), reason.clone())),
            None => Step::Wait(Reason::For("its turn")),
        }
    }

    fn can_stop(&self) -> bool {
        true
    }

    fn moot(&self, context: &Context<'_>) -> Option<&'static str> {
        let is_released = context.role(&self.node).is_some_and(|it| it.is_released);
        (!is_released).then_some("the node is managed again")
    }
}
