//! A module's files, and the variables that it takes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use drover_spec::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::error::Error;
use crate::protocol::Request;

const SHIPPED: [(&str, &str); 3] = [
    ("aws", include_str!("../../modules/aws/main.tf")),
    ("hetzner", include_str!("../../modules/hetzner/main.tf")),
    ("upcloud", include_str!("../../modules/upcloud/main.tf")),
];
/// The variables that the driver sets.
const OWN: [&str; 6] = ["name", "owner", "pool", "user_data", "credentials", "power"];
const MAX_BYTES: usize = 256 << 10;
pub const LOCK_FILE: &str = ".terraform.lock.hcl";

#[derive(Serialize, Deserialize)]
pub struct Module {
    pub files: BTreeMap<String, String>,
}

impl Module {
    pub fn of(request: &Request) -> Result<Module, Error> {
        let folder = request.drivers.join("modules");
        let unknown = || {
            Error::Refused(format!(
                "`options.module` must be aws, hetzner, upcloud, or the name of a folder in {}",
                folder.display()
            ))
        };
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_".contains(it);
        let name = request.options["module"]
            .as_str()
            .filter(|it| !it.is_empty() && it.chars().all(is_plain));
        let name = name.ok_or_else(unknown)?;
        if folder.join(name).is_dir() {
            return Module::read(&folder.join(name));
        }
        let (_, text) = SHIPPED.iter().find(|it| it.0 == name).ok_or_else(unknown)?;
        Ok(Module { files: [("main.tf".into(), (*text).into())].into() })
    }

    fn read(folder: &Path) -> Result<Module, Error> {
        let mut files = BTreeMap::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            // A state that someone's own trial has left would be taken for every machine's.
            if name == LOCK_FILE || [".tf", ".tftpl"].iter().any(|it| name.ends_with(it)) {
                files.insert(name, fs::read_to_string(entry.path())?);
            }
        }
        if files.values().map(String::len).sum::<usize>() > MAX_BYTES {
            let limit = MAX_BYTES >> 10;
            return Err(Error::Refused(format!(
                "the module is larger than {limit} KiB; make it smaller"
            )));
        }
        Ok(Module { files })
    }

    pub fn digest(&self) -> String {
        Digest::of(json!(self.files).to_string().as_bytes()).short()
    }

    /// Those of one kind by their names, each with whether it has no `default`.
    fn blocks(&self, kind: &str) -> Result<BTreeMap<String, bool>, Error> {
        let mut all = BTreeMap::new();
        for (name, text) in self.files.iter().filter(|(name, _)| name.ends_with(".tf")) {
            let body = hcl_edit::parser::parse_body(text.trim_start_matches('\u{feff}')).map_err(
                |it| {
                    Error::Refused(format!(
                        "line {} of the module's {name}: {}",
                        it.location().line(),
                        it.message()
                    ))
                },
            )?;
            let named = body.get_blocks(kind).filter_map(|it| Some((it.labels.first()?, &it.body)));
            all.extend(
                named
                    .map(|(name, body)| (name.as_str().to_owned(), !body.has_attribute("default"))),
            );
        }
        Ok(all)
    }

    pub fn has_power(&self) -> Result<bool, Error> {
        Ok(self.blocks("variable")?.contains_key("power"))
    }

    pub fn has_output(&self, name: &str) -> Result<bool, Error> {
        Ok(self.blocks("output")?.contains_key(name))
    }

    /// OpenTofu itself only warns of a value that has no variable.
    pub fn inputs(&self, request: &Request) -> Result<Map<String, Value>, Error> {
        let variables = self.blocks("variable")?;
        let mut inputs = request.options.as_object().cloned().unwrap_or_default();
        inputs.remove("module");
        let known: BTreeSet<_> =
            variables.keys().map(String::as_str).filter(|it| !OWN.contains(it)).collect();
        if let Some(stray) = inputs.keys().find(|it| !known.contains(it.as_str())) {
            let known = Vec::from_iter(known).join(", ");
            return Err(Error::Refused(format!(
                "the module has no option `{stray}`; it has {known}"
            )));
        }
        let missing = Vec::from_iter(
            known.into_iter().filter(|it| variables[*it] && !inputs.contains_key(*it)),
        );
        if !missing.is_empty() {
            return Err(Error::Refused(format!(
                "the module needs the options {}",
                missing.join(", ")
            )));
        }
        let Request { name, owner, pool, user_data, .. } = request;
        for (key, value) in
            [("name", name), ("owner", owner), ("pool", pool), ("user_data", user_data)]
        {
            inputs.insert(key.into(), json!(value));
        }
        Ok(inputs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inputs(options: Value) -> Result<Map<String, Value>, String> {
        let request = Request { options, ..Request::default() };
        Module::of(&request).and_then(|it| it.inputs(&request)).map_err(|it| it.to_string())
    }

    #[test]
    fn every_shipped_module_names_what_it_lacks_and_what_it_does_not_know() {
        for (module, _) in SHIPPED {
            assert!(inputs(json!({"module": module})).unwrap_err().contains("plan"));
            assert!(
                inputs(json!({"module": module, "plna": "a"}))
                    .unwrap_err()
                    .contains("no option `plna`")
            );
            assert!(
                inputs(json!({"module": module, "user_data": "a"}))
                    .unwrap_err()
                    .contains("no option")
            );
        }
        assert_eq!(
            inputs(json!({"module": "upcloud", "plan": "a", "zone": "b"})).unwrap()["plan"],
            "a"
        );
        assert!(inputs(json!({"module": "../aws"})).unwrap_err().contains("must be aws"));
    }
}
