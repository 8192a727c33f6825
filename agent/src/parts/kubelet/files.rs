//! The files that give the kubelet Drover's settings.
//!
//! One drop-in appends a variable to the installer's command line, and reads it from an environment
//! file in `/etc` and then from one in `/run`. Changing the variable needs no daemon reload, and the
//! one in `/run`, the candidate, is gone after a boot.

use std::fs;
use std::path::{Path, PathBuf};

use drover_proto::durable::{self, FileError, PUBLIC};
use drover_spec::names::kubelet_may_set_label;
use drover_spec::{Digest, KubeletSettings, NodeConfig, Taint};
use serde_json::Value;

use crate::sys::kubelet::install::{Config, Install};
use crate::sys::kubelet::own_paths::{CANDIDATE, CONFIRMED, DROP_IN};
use crate::sys::names::MARK;
use crate::sys::systemd::syntax;

pub const BOOT_CLEANUP: &str = "/etc/tmpfiles.d/drover-trial.conf";
pub const ENVIRONMENT: &str = "environment";
const CONFIG_DIR: &str = "conf.d";
const CONFIG_FILE: &str = "zz-drover.conf";
pub const ARGUMENTS: &str = "DROVER_KUBELET_ARGS";
/// Lets the agent read, from the running process, which settings it was started with.
pub const SETTINGS: &str = "DROVER_KUBELET_SETTINGS";
/// Kubernetes 1.29 refuses `--config-dir` without it.
pub const CONFIG_DIR_SWITCH: &str = "KUBELET_CONFIG_DROPIN_DIR_ALPHA";

/// Empty for no settings, as a kubelet started without Drover has it.
pub fn settings_id(settings: &KubeletSettings) -> String {
    let json = serde_json::to_vec(settings).unwrap_or_default();
    if settings.is_empty() { String::new() } else { Digest::of(&json).short() }
}

pub fn config_file(fields: &Config) -> String {
    let mut file = fields.clone();
    file.insert("apiVersion".into(), "kubelet.config.k8s.io/v1beta1".into());
    file.insert("kind".into(), "KubeletConfiguration".into());
    format!("{:#}\n", Value::Object(file))
}

/// What goes after the installer's arguments. `foreign_taints` are the installer's own
/// registration taints, which a second `--register-with-taints` would otherwise drop.
pub fn arguments(config: &NodeConfig, folder: &Path, foreign_taints: &[Taint]) -> Vec<String> {
    let mut arguments = Vec::new();
    let labels = config.labels.iter().filter(|(key, _)| kubelet_may_set_label(key));
    let labels: Vec<_> = labels.map(|(key, value)| format!("{key}={value}")).collect();
    if !labels.is_empty() {
        arguments.push(format!("--node-labels={}", labels.join(",")));
    }
    if !config.taints.is_empty() {
        let replaced = |theirs: &Taint| {
            config.taints.iter().any(|t| (&t.key, t.effect) == (&theirs.key, theirs.effect))
        };
        let taints = foreign_taints.iter().filter(|theirs| !replaced(theirs)).chain(&config.taints);
        arguments.push(format!(
            "--register-with-taints={}",
            taints.map(Taint::to_string).collect::<Vec<_>>().join(",")
        ));
    }
    if !config.kubelet.config.is_empty() {
        arguments.push(format!("--config-dir={}", folder.join(CONFIG_DIR).display()));
    }
    arguments.extend(config.kubelet.argv());
    arguments
}

fn foreign_taints(install: &Install) -> Vec<Taint> {
    if let Some(list) = install.flag("register-with-taints") {
        return list.split(',').filter_map(|taint| taint.parse().ok()).collect();
    }
    // A file that cannot be read is the check's to report.
    let Ok(foreign) = install.foreign_files() else { return Vec::new() };
    let fields = install.effective(&foreign, &KubeletSettings::default());
    let listed = fields.get("registerWithTaints").and_then(Value::as_array).into_iter().flatten();
    listed
        .filter_map(|taint| {
            let part = |name| taint.get(name).and_then(Value::as_str).unwrap_or_default();
            Some(Taint {
                key: part("key").into(),
                value: part("value").into(),
                effect: part("effect").parse().ok()?,
            })
        })
        .collect()
}

/// What [`write`] had to change.
#[derive(Default)]
pub struct Written {
    pub arguments: Vec<String>,
    pub changed: Vec<PathBuf>,
    pub config_changed: bool,
}

/// Makes `folder` hold `config`. The environment file goes last, so it never names what is not there.
pub fn write(
    folder: &Path,
    config: &NodeConfig,
    install: Option<&Install>,
) -> Result<Written, FileError> {
    let taints =
        install.filter(|_| !config.taints.is_empty()).map(foreign_taints).unwrap_or_default();
    let mut written =
        Written { arguments: arguments(config, folder, &taints), ..Written::default() };
    let config_dir = folder.join(CONFIG_DIR);
    let mut environment = format!("{MARK}\n");
    environment += &syntax::assignment(ARGUMENTS, &syntax::join_words(&written.arguments));
    environment += &syntax::assignment(SETTINGS, &settings_id(&config.kubelet));
    let mut wanted = Vec::new();
    if !config.kubelet.config.is_empty() {
        environment += &syntax::assignment(CONFIG_DIR_SWITCH, "1");
        // The kubelet takes one --config-dir, so ours links to the files of the installer's.
        for (index, theirs) in install.map(Install::drop_ins).unwrap_or_default().iter().enumerate()
        {
            let link = config_dir.join(format!("{index:04}.conf"));
            durable::link(&link, theirs)?;
            wanted.push(link);
        }
        let file = config_dir.join(CONFIG_FILE);
        written.config_changed =
            durable::write(&file, config_file(&config.kubelet.config).as_bytes(), PUBLIC)?;
        written.changed.extend(written.config_changed.then(|| file.clone()));
        wanted.push(file);
    }
    let file = folder.join(ENVIRONMENT);
    written.changed.extend(durable::write(&file, environment.as_bytes(), PUBLIC)?.then_some(file));
    for entry in fs::read_dir(&config_dir).into_iter().flatten().flatten() {
        if !wanted.contains(&entry.path()) {
            durable::remove(&entry.path())?;
        }
    }
    Ok(written)
}

/// The environment file goes first, for the same reason that it is written last.
pub fn remove(folder: &Path) -> Result<(), FileError> {
    if folder.exists() {
        durable::remove(&folder.join(ENVIRONMENT))?;
        fs::remove_dir_all(folder).map_err(FileError::on("remove", folder))?;
    }
    Ok(())
}

/// Returns whether the drop-in changed.
pub fn write_drop_in(install: &Install) -> Result<bool, FileError> {
    let text = format!(
        "{MARK}\n[Service]\nEnvironmentFile=-{CONFIRMED}/{ENVIRONMENT}\nEnvironmentFile=-{CANDIDATE}/{ENVIRONMENT}\n\
         ExecStart=\nExecStart={} ${ARGUMENTS}\n",
        install.exec_start
    );
    durable::write(Path::new(DROP_IN), text.as_bytes(), PUBLIC)
}

/// A candidate's state files would stop the confirmed kubelet from starting after a power cut, so
/// systemd deletes them at boot for as long as the trial lasts.
pub fn clean_at_boot(paths: &[PathBuf]) -> Result<(), FileError> {
    if paths.is_empty() {
        return durable::remove(Path::new(BOOT_CLEANUP)).map(drop);
    }
    let lines = paths.iter().map(|path| {
        format!("r! {}\n", syntax::join_words(&[syntax::literal(&path.to_string_lossy())]))
    });
    let text = format!("{MARK}\n{}", lines.collect::<String>());
    durable::write(Path::new(BOOT_CLEANUP), text.as_bytes(), PUBLIC).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn registration_leaves_out_role_labels_and_keeps_the_installers_taints() {
        let config = NodeConfig {
            labels: [("node-role.kubernetes.io/storage", "true"), ("tier", "a")]
                .map(|(k, v)| (k.into(), v.into()))
                .into(),
            taints: vec!["dedicated=db:NoSchedule".parse().unwrap()],
            ..Default::default()
        };
        let theirs =
            ["dedicated=old:NoSchedule".parse().unwrap(), "cni:NoExecute".parse().unwrap()];
        assert_eq!(
            arguments(&config, Path::new("/x"), &theirs),
            [
                "--node-labels=tier=a",
                "--register-with-taints=cni:NoExecute,dedicated=db:NoSchedule"
            ]
        );
    }
}
