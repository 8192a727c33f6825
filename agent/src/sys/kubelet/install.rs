//! How this machine's kubelet is set up without Drover. Other people's files are read, never changed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use drover_spec::KubeletSettings;
use drover_spec::kubelet::{effective, parse_argv};
use serde_json::{Map, Value};

use super::own_paths;
use crate::sys::error::HostError;
use crate::sys::preview::Preview;
use crate::sys::systemd::Unit;
use crate::sys::systemd::syntax::{self, Environment};

pub const ROOT_DIR: &str = "/var/lib/kubelet";

pub type Config = Map<String, Value>;

/// Distributions that start the kubelet themselves, by a path that each leaves behind.
const OTHER_DISTRIBUTIONS: [(&str, &str); 4] = [
    ("RKE2", "/var/lib/rancher/rke2/agent"),
    ("k3s", "/var/lib/rancher/k3s/agent"),
    ("k0s", "/var/lib/k0s/kubelet"),
    ("RKE1", "/etc/kubernetes/ssl/kubecfg-kube-node.yaml"),
];

pub fn other_distribution() -> Option<&'static str> {
    OTHER_DISTRIBUTIONS
        .into_iter()
        .find_map(|(name, path)| Path::new(path).exists().then_some(name))
}

#[derive(Debug)]
pub struct Install {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub flags: BTreeMap<String, Vec<String>>,
    pub environment: Environment,
    /// The installer's `ExecStart=`, as written.
    pub exec_start: String,
}

/// The configuration files that the installer's command line names.
pub struct ForeignFiles {
    pub main: Option<Config>,
    pub drop_ins: Vec<Config>,
}

impl Install {
    pub fn read(unit: &Unit, preview: &Preview) -> Result<Install, HostError> {
        let text = |path| preview.read(path).map(Option::unwrap_or_default);
        let assignments = unit.environment.iter().filter_map(|entry| entry.split_once('='));
        let mut environment =
            assignments.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        for path in unit.environment_files.iter().filter(|path| !own_paths::is_ours(path)) {
            syntax::read_environment(&text(path)?, &mut environment);
        }
        let mut exec_start = String::new();
        for path in unit.files.iter().filter(|path| !own_paths::is_ours(path)) {
            exec_start = syntax::last_exec_start(&text(path)?).unwrap_or(exec_start);
        }
        let (program, words) =
            unit.command.split_first().map_or(("", &[][..]), |(first, rest)| (first, rest));
        let arguments = syntax::expand(words, &environment);
        Ok(Install {
            program: program.into(),
            flags: parse_argv(&arguments),
            arguments,
            environment,
            exec_start,
        })
    }

    pub fn flag(&self, name: &str) -> Option<&str> {
        self.flags.get(name)?.last().map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Arguments added to a shell or a container runtime would not reach the kubelet.
    pub fn runs_kubelet_directly(&self) -> bool {
        is_kubelet(&self.program)
    }

    /// It was told to use credentials that it has not been given yet.
    pub fn is_dormant(&self) -> bool {
        let named = ["kubeconfig", "bootstrap-kubeconfig"].map(|flag| self.flag(flag));
        named.iter().any(Option::is_some)
            && !named.iter().flatten().any(|path| Path::new(path).exists())
    }

    /// As in an image that has the unit, and leaves the kubelet to be installed.
    pub fn awaits_its_program(&self) -> bool {
        self.is_dormant() && self.program.is_absolute() && !self.program.exists()
    }

    pub fn root_dir(&self) -> &Path {
        Path::new(self.flag("root-dir").unwrap_or(ROOT_DIR))
    }

    /// The files of the installer's own `--config-dir`, in the order that the kubelet reads them.
    pub fn drop_ins(&self) -> Vec<PathBuf> {
        let Some(folder) = self.flag("config-dir") else { return Vec::new() };
        (walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten())
            .filter(|entry| {
                !entry.file_type().is_dir()
                    && entry.path().extension().is_some_and(|end| end == "conf")
            })
            .map(walkdir::DirEntry::into_path)
            .collect()
    }

    pub fn foreign_files(&self) -> Result<ForeignFiles, HostError> {
        self.foreign_files_with(&Preview::default())
    }

    pub fn foreign_files_with(&self, preview: &Preview) -> Result<ForeignFiles, HostError> {
        let is_drop_in = |path: &&PathBuf| {
            self.flag("config-dir").is_some_and(|it| path.starts_with(it))
                && path.extension().is_some_and(|it| it == "conf")
        };
        let paths: BTreeSet<_> = self
            .drop_ins()
            .into_iter()
            .chain(preview.paths().filter(is_drop_in).cloned())
            .collect();
        let main = self
            .flag("config")
            .map(|path| read_config(Path::new(path), preview))
            .transpose()?
            .flatten();
        let drop_ins: Result<Vec<_>, _> =
            paths.iter().map(|path| read_config(path, preview)).collect();
        Ok(ForeignFiles { main, drop_ins: drop_ins?.into_iter().flatten().collect() })
    }

    /// What the kubelet would run with, once `ours` is laid on top.
    pub fn effective(&self, foreign: &ForeignFiles, ours: &KubeletSettings) -> Config {
        let mut drop_ins = foreign.drop_ins.clone();
        drop_ins.extend(Some(ours.config.clone()).filter(|config| !config.is_empty()));
        let flags = parse_argv(&[self.arguments.clone(), ours.argv()].concat());
        effective(foreign.main.as_ref(), &drop_ins, &flags)
    }
}

pub fn is_kubelet(program: &Path) -> bool {
    program.file_name().is_some_and(|name| name.to_string_lossy().starts_with("kubelet"))
}

fn read_config(path: &Path, preview: &Preview) -> Result<Option<Config>, HostError> {
    let unreadable = |cause: serde_saphyr::Error| HostError::ForeignConfig {
        path: path.into(),
        cause: cause.to_string(),
    };
    // The kubelet takes the last of two equal keys, and files patched by scripts often have them.
    let options =
        || serde_saphyr::options! { duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins };
    (preview.read(path)?)
        .map(|text| serde_saphyr::from_str_with_options(&text, options()).map_err(unreadable))
        .transpose()
}
