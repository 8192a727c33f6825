//! Asks the installed kubelet itself whether it accepts some settings.
//!
//! The kubelet has no dry run. Told to exit on lock contention but given no lock file, it loads and
//! validates every flag and file and then stops, before it touches anything.

use std::collections::VecDeque;
use std::path::Path;

use drover_proto::durable::{self, FileError};
use drover_spec::{Digest, KubeletSettings, NodeConfig};
use tokio::process::Command;
use tokio::sync::Mutex;

use super::{files, process};
use crate::sys::error::HostError;
use crate::sys::kubelet::install::{ForeignFiles, Install};
use crate::sys::program::{self, build_of};

const ACCEPTED: &str = "no lock file specified";
const SCRATCH: &str = "/run/drover";
const REMEMBERED: usize = 8;

/// Remembers its answers, since plan, apply and the trial all ask the same question.
#[derive(Default)]
pub struct Prober {
    verdicts: Mutex<VecDeque<(Digest, Vec<String>)>>,
}

impl Prober {
    /// What the kubelet objects to.
    pub async fn objections(
        &self,
        install: &Install,
        foreign: &ForeignFiles,
        settings: &KubeletSettings,
    ) -> Result<Vec<String>, HostError> {
        let dormant = install.is_dormant();
        let question = (
            build_of(&install.program),
            &install.arguments,
            dormant,
            &foreign.main,
            &foreign.drop_ins,
            settings,
        );
        let question = Digest::of(&serde_json::to_vec(&question).unwrap_or_default());
        let mut verdicts = self.verdicts.lock().await;
        if let Some((_, verdict)) = verdicts.iter().find(|(asked, _)| *asked == question) {
            return Ok(verdict.clone());
        }
        let verdict = ask(install, settings).await?;
        verdicts.push_front((question, verdict.clone()));
        verdicts.truncate(REMEMBERED);
        Ok(verdict)
    }
}

async fn ask(install: &Install, settings: &KubeletSettings) -> Result<Vec<String>, HostError> {
    let scratch =
        tempfile::tempdir_in(SCRATCH).map_err(FileError::on("write in", Path::new(SCRATCH)))?;
    let folder = scratch.path();
    // Finding these, the kubelet does not spend seconds making a key that it never uses.
    for name in ["kubelet.crt", "kubelet.key"] {
        durable::write(&folder.join(name), b"", durable::PRIVATE)?;
    }
    let run = async |arguments: &[String]| -> Result<String, HostError> {
        let mut command = Command::new(&install.program);
        command
            .envs(&install.environment)
            .env(files::CONFIG_DIR_SWITCH, "1")
            .env_remove("NOTIFY_SOCKET");
        // First, so that a dangling flag of someone else's cannot swallow them; last, so that they win.
        let stop = [
            format!("--cert-dir={}", folder.display()),
            "--lock-file=".into(),
            "--exit-on-lock-contention".into(),
        ];
        let output = program::output(command.args(&stop).args(arguments).args(&stop)).await?;
        Ok(String::from_utf8_lossy(&output.stderr).into_owned())
    };
    let config = NodeConfig { kubelet: settings.clone(), ..NodeConfig::default() };
    let ours = files::write(folder, &config, Some(install))?.arguments;
    // Before the machine has joined, the installer's arguments name files that are not there yet.
    let theirs = if install.is_dormant() { Vec::new() } else { install.arguments.clone() };
    let said = run(&[theirs, ours].concat()).await?;
    if !said.contains(ACCEPTED) {
        return Ok(vec![
            process::error_line(&said).unwrap_or_else(|| "it ended without a word".into()),
        ]);
    }
    if settings.config.is_empty() {
        return Ok(Vec::new());
    }
    // An unknown field in a drop-in is dropped in silence. Only in the main file is it logged.
    let main = folder.join("main.json");
    durable::write(&main, files::config_file(&settings.config).as_bytes(), durable::PRIVATE)?;
    let said = run(&[format!("--config={}", main.display())]).await?;
    Ok(unknown_fields(&said).iter().map(|field| format!("unknown field {field}")).collect())
}

fn unknown_fields(log: &str) -> Vec<&str> {
    let quoted =
        log.split("unknown field ").skip(1).map(|rest| rest.trim_start_matches(['\\', '"']));
    quoted.filter_map(|rest| rest.split(['\\', '"']).next()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn unknown_fields_are_found_however_the_log_quotes_them() {
        let log = r#"err="strict decoding error: unknown field \"maxPodz\", unknown field "logging.x"" more"#;
        assert_eq!(super::unknown_fields(log), ["maxPodz", "logging.x"]);
    }
}
