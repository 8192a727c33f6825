//! A control plane restores a snapshot apart from the cluster. That disturbs nothing, and so claims nothing.

use serde::{Deserialize, Serialize};

use super::effect::Effect;
use super::procedure::{Outcome, Procedure, Step};
use super::world::Context;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verify {
    pub name: String,
}

impl Procedure for Verify {
    fn kind(&self) -> &'static str {
        "verify"
    }

    fn subject(&self) -> String {
        self.name.clone()
    }

    fn step(&self, context: &Context<'_>) -> Step<Verify> {
        match context.answer {
            None => Step::Do(Effect::VerifySnapshot { name: self.name.clone() }),
            Some(Ok(answer)) => Step::End(Outcome::Done(answer.words())),
            Some(Err(why)) => Step::End(Outcome::Failed(why.clone())),
        }
    }

    fn can_stop(&self) -> bool {
        true
    }
}
