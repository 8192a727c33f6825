//! Node taints and their `key=value:Effect` notation.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::names::{self, NameError};
use crate::text::{fold, quote};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: TaintEffect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TaintError {
    #[error("the taint {} has no effect; write key=value:NoSchedule or key:NoSchedule", quote(.0))]
    NoEffect(String),
    #[error("{} is not a taint effect; use NoSchedule, PreferNoSchedule or NoExecute", quote(.0))]
    UnknownEffect(String),
    #[error(transparent)]
    Name(#[from] NameError),
}

impl Taint {
    /// A taint whose key and value Kubernetes accepts.
    pub fn new(key: &str, value: &str, effect: TaintEffect) -> Result<Taint, TaintError> {
        names::check_label_key(key)?;
        names::check_label_value(value)?;
        Ok(Taint { key: key.to_owned(), value: value.to_owned(), effect })
    }

    /// `key:Effect`, which is what makes a taint unique on a Node.
    pub fn id(&self) -> String {
        format!("{}:{}", self.key, self.effect)
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

impl FromStr for Taint {
    type Err = TaintError;

    fn from_str(text: &str) -> Result<Self, TaintError> {
        let (pair, effect) =
            text.rsplit_once(':').ok_or_else(|| TaintError::NoEffect(text.to_owned()))?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        Taint::new(key.trim(), value.trim(), effect.trim().parse()?)
    }
}

impl fmt::Display for TaintEffect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            TaintEffect::NoSchedule => "NoSchedule",
            TaintEffect::PreferNoSchedule => "PreferNoSchedule",
            TaintEffect::NoExecute => "NoExecute",
        })
    }
}

impl FromStr for TaintEffect {
    type Err = TaintError;

    fn from_str(text: &str) -> Result<Self, TaintError> {
        match fold(text).as_str() {
            "noschedule" => Ok(TaintEffect::NoSchedule),
            "prefernoschedule" => Ok(TaintEffect::PreferNoSchedule),
            "noexecute" => Ok(TaintEffect::NoExecute),
            _ => Err(TaintError::UnknownEffect(text.to_owned())),
        }
    }
}
