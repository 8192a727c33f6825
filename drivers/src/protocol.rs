//! What the coordinator and a driver say to each other. See `docs/reference/drivers.md`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use drover_spec::machines::Bmc;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The exit status of a driver that does not have the action.
pub const UNSUPPORTED: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Create,
    Delete,
    List,
    Power,
    Check,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Action::Create => "create",
            Action::Delete => "delete",
            Action::List => "list",
            Action::Power => "power",
            Action::Check => "check",
        }
    }

    pub fn named(name: &str) -> Option<Action> {
        let all = [Action::Create, Action::Delete, Action::List, Action::Power, Action::Check];
        all.into_iter().find(|it| it.name() == name)
    }
}

/// One line on standard input. It has no `Debug`, since it holds secrets.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    pub cluster: String,
    /// Tells this coordinator's machines from all others.
    pub owner: String,
    pub pool: String,
    pub name: String,
    pub options: Value,
    pub credentials: String,
    pub user_data: String,
    /// What the driver last stored for this machine.
    pub state: Value,
    pub power: Option<Power>,
    /// With it, `credentials` are its login.
    pub bmc: Option<Bmc>,
    /// The folder of the drivers, and one for what is worth keeping between calls.
    pub drivers: PathBuf,
    pub cache: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Power {
    On,
    Off,
}

/// One line on standard output.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reply {
    /// The coordinator answers with an empty line once it has stored this.
    pub state: Option<Value>,
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    pub machines: Option<Vec<String>>,
    pub power: Option<Power>,
    pub capacity: Option<BTreeMap<String, String>>,
    pub sold_out: bool,
    /// A `delete` leaves the volumes that others have attached.
    pub spares_volumes: bool,
}
