//! Runs an OpenTofu module, with a state for each machine.
//!
//! A `tofu` that is killed may have made a machine that no state knows. So each call first asks the module which
//! machines there are, and imports its own.

mod module;
mod tofu;

use std::collections::BTreeMap;
use std::fs;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use self::module::{LOCK_FILE, Module};
use self::tofu::Tofu;
use crate::channel;
use crate::error::Error;
use crate::protocol::{Action, Power, Reply, Request};

const STATE: &str = "terraform.tfstate";
const STATE_OF_SEARCHES: &str = "search.tfstate";
const ONLY_LOOK: &str = "-refresh-only";
/// The clouds' codes for having no such machine to give.
const SOLD_OUT: [&str; 5] = [
    "InsufficientInstanceCapacity",
    "VcpuLimitExceeded",
    "resource_unavailable",
    "resource_limit_exceeded",
    "SERVER_RESOURCES_UNAVAILABLE",
];

/// All that it takes to delete a machine, whatever has become of the module and the spec.
#[derive(Serialize, Deserialize)]
struct Stored {
    module: Module,
    inputs: Map<String, Value>,
    tfstate: Option<Value>,
}

/// An entry of the module's output `machines`.
#[derive(Deserialize)]
struct Found {
    name: String,
    /// By a resource's address, the id to import.
    resources: BTreeMap<String, String>,
    /// By the same address, what its provider's import leaves out of the state.
    #[serde(default)]
    attributes: BTreeMap<String, Map<String, Value>>,
}

struct Workspace {
    tofu: Tofu,
    stored: Stored,
}

pub fn run(action: Action, request: &Request) -> Result<Reply, Error> {
    let stored = match (&request.state, action) {
        // It stores before it makes anything.
        (Value::Null, Action::Delete) => return Ok(Reply::default()),
        (Value::Null, _) => {
            let module = Module::of(request)?;
            Stored { inputs: module.inputs(request)?, module, tfstate: None }
        }
        (state, _) => Stored::deserialize(state)?,
    };
    let (tofu, name) = (Tofu::new(request)?, &request.name);
    match action {
        Action::Check => tofu.run(&["version"], &[]).and_then(|_| {
            Ok(Reply {
                spares_volumes: stored.module.has_output("spares_volumes")?,
                ..Reply::default()
            })
        }),
        Action::Power if !stored.module.has_power()? => Err(Error::Unsupported),
        Action::Power => {
            Workspace::open(tofu, stored)?.switch(name, request.power.ok_or(Error::Unsupported)?)
        }
        Action::Create => Workspace::open(tofu, stored)?.create(name),
        Action::Delete => Workspace::open(tofu, stored)?.delete(name),
        Action::List => {
            let names = Workspace::open(tofu, stored)?.search()?.into_iter().map(|it| it.name);
            Ok(Reply { machines: Some(names.collect()), ..Reply::default() })
        }
    }
}

impl Workspace {
    fn open(tofu: Tofu, mut stored: Stored) -> Result<Workspace, Error> {
        stored.module.files.iter().try_for_each(|(name, text)| fs::write(name, text))?;
        fs::write("terraform.tfvars.json", json!(stored.inputs).to_string())?;
        stored.tfstate.iter().try_for_each(|it| fs::write(STATE, it.to_string()))?;
        tofu.init(&stored.module.digest())?;
        stored
            .module
            .files
            .extend(fs::read_to_string(LOCK_FILE).ok().map(|it| (LOCK_FILE.into(), it)));
        Ok(Workspace { tofu, stored })
    }

    fn store(&mut self) -> Result<(), Error> {
        if let Ok(text) = fs::read_to_string(STATE) {
            self.stored.tfstate = serde_json::from_str(&text).ok().or(self.stored.tfstate.take());
        }
        channel::store(json!(self.stored))
    }

    /// Stores the state whether or not it works.
    fn change(&mut self, command: &str, words: &[&str]) -> Result<(), Error> {
        let outcome = self.tofu.run(&[command, "-auto-approve"], words);
        self.store()?;
        outcome.map(drop)
    }

    /// With an empty state of its own, this reads the data sources and nothing else.
    fn search(&self) -> Result<Vec<Found>, Error> {
        self.tofu.run(
            &["apply", "-auto-approve"],
            &[ONLY_LOOK, &format!("-state={STATE_OF_SEARCHES}")],
        )?;
        Ok(serde_json::from_value(self.tofu.output(STATE_OF_SEARCHES, "machines")?)?)
    }

    /// Returns whether the machine exists.
    fn adopt(&mut self, name: &str) -> Result<bool, Error> {
        let found: Vec<_> = self.search()?.into_iter().filter(|it| it.name == name).collect();
        if found.len() > 1 {
            return Err(Error::Refused(format!(
                "{} machines are tagged as {name}; remove the copies' tags",
                found.len()
            )));
        }
        let has_state = self.stored.tfstate.is_some() && !found.is_empty();
        let known = if has_state { self.tofu.run(&["state", "list"], &[])? } else { String::new() };
        for Found { resources, attributes, .. } in &found {
            for (address, id) in
                resources.iter().filter(|it| known.lines().all(|line| line != it.0))
            {
                self.tofu.run(&["import"], &[address, id])?;
                if let Some(attributes) = attributes.get(address) {
                    let mut state = serde_json::from_str(&fs::read_to_string(STATE)?)?;
                    complete(&mut state, address, attributes);
                    fs::write(STATE, state.to_string())?;
                }
            }
        }
        Ok(!found.is_empty())
    }

    fn create(&mut self, name: &str) -> Result<Reply, Error> {
        self.adopt(name)?;
        self.store()?;
        if let Err(error) = self.change("apply", &[]) {
            let sold_out = SOLD_OUT.iter().any(|it| error.to_string().contains(it));
            return channel::send(&Reply { sold_out, ..Reply::default() }).and(Err(error));
        }
        let provider_id = serde_json::from_value(self.tofu.output(STATE, "provider_id")?)?;
        Ok(Reply { provider_id, ..Reply::default() })
    }

    fn delete(&mut self, name: &str) -> Result<Reply, Error> {
        self.adopt(name)?;
        // A plain `destroy` plans an apply first, which fails once an image or a plan is withdrawn.
        self.change("apply", &[ONLY_LOOK])?;
        self.change("destroy", &["-refresh=false"])?;
        if self.search()?.iter().any(|it| it.name == name) {
            return Err(Error::Refused("the machine is still there after `tofu destroy`".into()));
        }
        Ok(Reply::default())
    }

    fn switch(&mut self, name: &str, to: Power) -> Result<Reply, Error> {
        // An apply would make one that is gone anew.
        match (self.adopt(name)?, to) {
            (false, Power::On) => {
                return Err(Error::Refused("the machine no longer exists".into()));
            }
            (false, Power::Off) if self.is_in_state_after_refresh()? => {
                return Err(Error::Refused("the machine has lost its tags; put them back".into()));
            }
            (false, Power::Off) => {}
            (true, Power::On) => self.change("apply", &["-var=power=on"])?,
            (true, Power::Off) => self.change("apply", &["-var=power=off"])?,
        }
        Ok(Reply { power: Some(to), ..Reply::default() })
    }

    /// A search that finds nothing does not prove that the machine is gone.
    fn is_in_state_after_refresh(&mut self) -> Result<bool, Error> {
        self.change("apply", &[ONLY_LOOK])?;
        Ok(self.tofu.run(&["state", "list"], &[])?.lines().any(|it| !it.starts_with("data.")))
    }
}

fn complete(state: &mut Value, address: &str, attributes: &Map<String, Value>) {
    let is_it = |it: &&mut Value| {
        let [mode, kind, name] =
            ["mode", "type", "name"].map(|key| it[key].as_str().unwrap_or_default());
        mode == "managed" && format!("{kind}.{name}") == address
    };
    let resource =
        state.get_mut("resources").and_then(|it| it.as_array_mut()?.iter_mut().find(is_it));
    if let Some(own) =
        resource.and_then(|it| it.pointer_mut("/instances/0/attributes")?.as_object_mut())
    {
        own.extend(attributes.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_imported_resource_is_completed() {
        let state = |disk: Value| {
            let resource = |mode, disk| json!({"mode": mode, "type": "a", "name": "b", "instances": [{"attributes": {"id": "1", "disk": disk}}]});
            json!({"resources": [resource("data", json!([])), resource("managed", disk)]})
        };
        let mut imported = state(json!([]));
        complete(&mut imported, "a.b", &Map::from_iter([("disk".into(), json!([{"id": "2"}]))]));
        assert_eq!(imported, state(json!([{"id": "2"}])));
    }
}
