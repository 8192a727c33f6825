//! Why an operation is not moving, and what the operator can do.

use std::fmt;
use std::sync::Arc;

use crate::planner;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    Paused,
    /// Names what has the slot or the node that it needs.
    Claim(Arc<str>),
    Offline(String),
    NoControlPlane,
    /// Names something that ends with no help.
    For(&'static str),
    /// Says what must stop being so.
    While(String),
    /// The planner does this part, and that node waits.
    Node(String, planner::Reason),
    /// It goes on, but has failed so far. Holds why.
    Failing(String),
}

impl Reason {
    pub fn advice(&self) -> Option<String> {
        match self {
            Reason::Paused => Some("go on with `drover rollout resume`".into()),
            Reason::Claim(_) => Some("see `drover operations` and `drover status`".into()),
            Reason::Offline(node) => {
                Some(format!("bring it back, or `drover node remove {node}` and keep it off"))
            }
            Reason::NoControlPlane => Some("bring one back".into()),
            Reason::Node(_, planner::Reason::Drain(_)) => {
                Some("let the pod move, or `drover operation cancel` this".into())
            }
            Reason::Node(node, reason) => reason.advice(node),
            Reason::For(_) | Reason::While(_) | Reason::Failing(_) => None,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reason::Paused => f.write_str("is paused"),
            Reason::Claim(holder) => write!(f, "waits for {holder}"),
            Reason::Offline(node) => write!(f, "waits for the agent on {node} to connect"),
            Reason::NoControlPlane => f.write_str("waits for a control plane's agent to connect"),
            Reason::For(what) => write!(f, "waits for {what}"),
            Reason::While(what) => write!(f, "waits, since {what}"),
            Reason::Node(node, reason) => write!(f, "{node}: {reason}"),
            Reason::Failing(why) => f.write_str(why),
        }
    }
}
