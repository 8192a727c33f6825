//! The settings of one level of a spec, as a flat set, so that what nodes share is easy to find.

use std::collections::BTreeMap;

use drover_spec::{Cluster, NodeConfig, Source, Taint};
use serde_json::{Value as Json, json};

/// In the order in which they are printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Section {
    Labels,
    Taints,
    Args,
    Config,
    Mounts,
    Volumes,
    Sysctl,
    KernelModules,
    KernelArgs,
    SshKeys,
    Files,
    Proxy,
    Registries,
    PreInstallScript,
    Programs,
    Firewall,
}

#[derive(Clone, Copy)]
enum Shape {
    Map,
    List,
    Whole,
}

const SECTIONS: [(Section, &[&str], Shape); 16] = [
    (Section::Labels, &["labels"], Shape::Map),
    (Section::Taints, &["taints"], Shape::List),
    (Section::Args, &["kubelet", "args"], Shape::Map),
    (Section::Config, &["kubelet", "config"], Shape::Map),
    (Section::Mounts, &["mounts"], Shape::List),
    (Section::Volumes, &["volumes"], Shape::List),
    (Section::Sysctl, &["host", "sysctl"], Shape::Map),
    (Section::KernelModules, &["host", "kernelModules"], Shape::List),
    (Section::KernelArgs, &["host", "kernelArgs"], Shape::Whole),
    (Section::SshKeys, &["host", "sshKeys"], Shape::List),
    (Section::Files, &["host", "files"], Shape::List),
    (Section::Proxy, &["host", "proxy"], Shape::Whole),
    (Section::Registries, &["host", "registries"], Shape::List),
    (Section::PreInstallScript, &["host", "preInstallScript"], Shape::Whole),
    (Section::Programs, &["host", "programs"], Shape::Whole),
    (Section::Firewall, &["host", "firewall"], Shape::Whole),
];

/// By section, and by what an entry of that section merges by.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings(pub BTreeMap<(Section, String), Json>);

impl Settings {
    pub fn of(config: &NodeConfig) -> Settings {
        let (written, mut settings) = (config.render(), Settings::default());
        for (section, path, shape) in SECTIONS {
            match (shape, path.iter().fold(&written, |json, key| &json[key])) {
                (_, Json::Null) => {}
                (Shape::Map, Json::Object(map)) => {
                    map.iter().for_each(|(key, it)| settings.set(section, key, it.clone()))
                }
                (Shape::List, Json::Array(items)) if section != Section::Taints => {
                    items.iter().for_each(|it| settings.set(section, &it.to_string(), it.clone()))
                }
                (Shape::Whole, whole) => settings.set(section, "", whole.clone()),
                _ => config.taints.iter().for_each(|taint| settings.set_taint(taint)),
            }
        }
        settings
    }

    pub fn set(&mut self, section: Section, id: &str, value: Json) {
        self.0.insert((section, id.to_owned()), value);
    }

    pub fn set_taint(&mut self, taint: &Taint) {
        self.set(Section::Taints, &taint.id(), taint.to_string().into());
    }

    pub fn get(&self, section: Section, id: &str) -> Option<&Json> {
        self.0.get(&(section, id.to_owned()))
    }

    pub fn remove(&mut self, section: Section, id: &str) -> Option<Json> {
        self.0.remove(&(section, id.to_owned()))
    }

    pub fn section(&self, wanted: Section) -> impl Iterator<Item = (&str, &Json)> {
        let entries = self.0.iter().filter(move |((section, _), _)| *section == wanted);
        entries.map(|((_, id), value)| (id.as_str(), value))
    }

    /// Sets it if a spec may, beside the other volumes; else says why not.
    pub fn try_set(&mut self, section: Section, id: &str, value: Json) -> Result<(), String> {
        let mut alone = Settings::default();
        self.section(Section::Volumes)
            .for_each(|(id, it)| alone.set(Section::Volumes, id, it.clone()));
        alone.set(section, id, value.clone());
        check_pool(alone.to_json())?;
        self.set(section, id, value);
        Ok(())
    }

    /// As a spec has them.
    pub fn to_json(&self) -> Json {
        let mut written = json!({});
        for ((section, id), value) in &self.0 {
            let Some((_, path, shape)) = SECTIONS.iter().find(|it| it.0 == *section) else {
                continue;
            };
            match (shape, path.iter().fold(&mut written, |json, key| &mut json[key])) {
                (Shape::Map, map) => map[id] = value.clone(),
                (Shape::List, Json::Array(items)) => items.push(value.clone()),
                (Shape::List, empty) => *empty = json!([value]),
                (Shape::Whole, whole) => *whole = value.clone(),
            }
        }
        written
    }
}

/// Asks the spec's own reader whether it takes these top-level keys.
pub fn check(mut keys: Json) -> Result<Cluster, String> {
    (keys["apiVersion"], keys["kind"], keys["name"]) =
        (json!("drover/v1"), json!("Cluster"), json!("a"));
    let loaded = drover_spec::load(&[Source { name: String::new(), text: keys.to_string() }]);
    loaded.map(|it| it.cluster).map_err(|problems| {
        let first = problems.iter().find(|it| it.is_error());
        first.map(|it| it.message().to_owned()).unwrap_or_default()
    })
}

pub fn check_pool(mut keys: Json) -> Result<Cluster, String> {
    keys["name"] = json!("a");
    check(json!({"pools": [keys]}))
}
