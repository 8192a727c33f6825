//! What else on the machine overrides Drover's kubelet settings, now or at the kubelet's next start.

use std::path::PathBuf;

use drover_proto::v1::Rival;
use drover_spec::kubelet::{effective, hidden_fields, lookup};
use drover_spec::{KubeletSettings, NodeConfig};
use serde_json::Value;

use super::files;
use super::manager::KubeletManager;
use super::process::Started;
use crate::sys::error::HostError;
use crate::sys::kubelet::install::{Config, Install};
use crate::sys::kubelet::own_paths::{self, DROP_IN};
use crate::sys::kubelet::{self};
use crate::sys::reading::value;
use crate::sys::systemd::{Unit, syntax};

impl KubeletManager {
    pub async fn rivals(&self, ours: &KubeletSettings) -> Result<Vec<Rival>, HostError> {
        let Some((unit, install)) =
            kubelet::find(&self.systemd).await?.filter(|_| !ours.is_empty())
        else {
            return Ok(Vec::new());
        };
        let running = Started::of(unit.main_pid).map(|it| it.flags()).unwrap_or_default();
        if let Some(file) = later_command(&unit) {
            let foreign = install.foreign_files()?;
            let real = effective(foreign.main.as_ref(), &foreign.drop_ins, &running);
            let is_in_force = !self.differs(&unit, ours);
            let rival = |setting: String| {
                let flag = setting.strip_prefix("kubelet.args.").and_then(|it| running.get(it));
                let field = setting.strip_prefix("kubelet.config.").and_then(|it| shown(&real, it));
                let value = flag.map(|it| it.join(", ")).or(field).unwrap_or("(not set)".into());
                Rival { value: (!is_in_force).then_some(value), why: overridden_by(&file), setting }
            };
            let settings = NodeConfig { kubelet: ours.clone(), ..Default::default() }.settings();
            return Ok(settings.into_keys().map(rival).collect());
        }
        // Drover's own flags come last, and count as neither's rival.
        let now = hidden_fields(ours, &running);
        let later = hidden_fields(ours, &install.flags);
        let real = effective(None, &[], &running);
        let rival = |hidden: &(String, String)| {
            let (field, flag) = hidden;
            let why = match later.contains(hidden) {
                true => format!(
                    "it is overridden by {}; remove that, or set it under args",
                    flag_and_place(&unit, flag)
                ),
                false => format!(
                    "the kubelet still runs with --{flag}, which overrides it; restart the kubelet"
                ),
            };
            let value = now.contains(hidden).then(|| shown(&real, field)).flatten();
            Rival { setting: format!("kubelet.config.{field}"), value, why }
        };
        Ok(now.iter().chain(later.iter().filter(|it| !now.contains(it))).map(rival).collect())
    }
}

fn shown(config: &Config, field: &str) -> Option<String> {
    lookup(config, field).map(|value| match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    })
}

/// Such as `--read-only-port in /etc/default/kubelet`.
pub fn flag_and_place(unit: &Unit, flag: &str) -> String {
    let mut places =
        unit.environment_files.iter().chain(&unit.files).filter(|it| !own_paths::is_ours(it));
    let place = places.find(|path| value(path).contains(&format!("--{flag}")));
    format!("--{flag}{}", place.map(|it| format!(" in {}", it.display())).unwrap_or_default())
}

/// A drop-in that applies after Drover's, and starts the kubelet without Drover's arguments.
pub fn later_command(unit: &Unit) -> Option<PathBuf> {
    let ours = std::path::Path::new(DROP_IN).file_name();
    let later = unit.files.iter().skip(1).filter(|path| path.file_name() > ours);
    let (path, command) = later
        .filter_map(|path| Some((path, syntax::last_exec_start(&value(path))?)))
        .next_back()?;
    (!command.contains(files::ARGUMENTS)).then(|| path.clone())
}

pub fn overridden_by(file: &std::path::Path) -> String {
    format!(
        "{} sets ExecStart after Drover's drop-in; give it a name that sorts earlier",
        file.display()
    )
}

/// Settings that the kubelet takes, and then does not go by.
pub fn without_effect(
    install: &Install,
    main: Option<&Config>,
    ours: &KubeletSettings,
) -> Option<String> {
    const MERGE: &str = "mergeDefaultEvictionSettings";
    let has_own = main.is_some_and(|it| {
        it.contains_key("evictionHard") && it.get(MERGE) != Some(&Value::Bool(true))
    });
    (has_own && ours.config.get(MERGE) == Some(&Value::Bool(true))).then(|| {
        let file = install.flag("config").unwrap_or_default();
        format!("{MERGE} would have no effect: the kubelet reads it only in {file}; list the thresholds in evictionHard")
    })
}
