//! Turns a machine with no kubelet credentials into a Node. Each part is safe to run again.

mod packages;
mod programs;

use std::fs::{self, File};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use drover_proto::durable::{self, FileError, PRIVATE};
use drover_proto::text::error_chain;
use drover_proto::v1::Join;
use drover_spec::{HostSetting, NodeConfig};
use serde_json::json;
use tokio::process::Command;

use super::settings::{secrets, wanted};
use super::systemd::{Job, Systemd};
use super::{HostError, kubelet, program};

const CREDENTIALS: &str = "/etc/kubernetes/kubelet.conf";
/// The kubelet writes [`CREDENTIALS`] before it has asked for this.
const CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
/// What a `kubeadm join` that failed leaves behind, and the next one refuses to find.
const LEFTOVERS: [&str; 3] =
    [CREDENTIALS, "/etc/kubernetes/bootstrap-kubelet.conf", "/etc/kubernetes/pki/ca.crt"];
const JOINING: &str = "/var/lib/drover-agent/joining";
const DISCOVERY: &str = "/run/drover/discovery.conf";
const SCRIPT: &str = "/var/lib/drover-agent/pre-install";
const SCRIPT_LOG: &str = "/var/lib/drover-agent/pre-install.log";
const SCRIPT_DONE: &str = "/var/lib/drover-agent/pre-install.done";
/// The status of `timeout` when it had to end its command, gently or not.
const TIMED_OUT: [Option<i32>; 3] = [Some(124), Some(137), None];

/// A kubelet that has only a bootstrap token has not joined yet.
pub fn is_under_way() -> bool {
    Path::new(JOINING).exists() && !has_joined()
}

fn has_joined() -> bool {
    let exists = |path| Path::new(path).exists();
    exists(CREDENTIALS) && (!exists(JOINING) || exists(CERTIFICATE))
}

/// Makes commands that reach the network through the config's proxy.
struct Tools(Vec<(String, String)>);

impl Tools {
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.envs(self.0.iter().cloned()).env("DEBIAN_FRONTEND", "noninteractive");
        command
    }

    /// A script or a package manager may print its environment.
    fn without_login(&self, words: String) -> String {
        let logins = self.0.iter().filter_map(|(_, url)| url.split_once("://")?.1.split_once('@'));
        logins.fold(words, |words, (login, _)| words.replace(login, "(the login)"))
    }

    async fn download(&self, url: &str, file: &Path) -> Result<(), HostError> {
        let mut curl = self.command("curl");
        curl.args([
            "--fail",
            "--silent",
            "--show-error",
            "--location",
            "--globoff",
            "--retry",
            "3",
        ]);
        // A download that stalls for a minute has failed.
        curl.args(["--connect-timeout", "20", "--speed-limit", "1", "--speed-time", "60"]);
        program::work(curl.arg("--output").arg(file).args(["--url", url])).await
    }
}

/// Runs the pre-install script, and leaves containerd running and the kubelet ready to be started.
pub async fn install(
    systemd: &Systemd,
    config: &NodeConfig,
    version: &str,
) -> Result<(), HostError> {
    if has_joined() {
        return Err(HostError::Refused(format!(
            "it has {CREDENTIALS} already, and no {}",
            kubelet::UNIT
        )));
    }
    let tools = Tools(wanted::proxy_variables(config, secrets::read)?);
    let run = async {
        for setting in &config.host {
            if let HostSetting::PreInstallScript { script, timeout } = setting
                && !Path::new(SCRIPT_DONE).exists()
            {
                run_script(&tools, script, *timeout).await?;
            }
        }
        programs::install(systemd, &tools, config, version).await
    };
    run.await.map_err(|error| HostError::Refused(tools.without_login(error_chain(&error))))
}

async fn run_script(tools: &Tools, script: &str, limit: Duration) -> Result<(), HostError> {
    let log = Path::new(SCRIPT_LOG);
    let shebang = if script.starts_with("#!") { "" } else { "#!/bin/sh -e\n" };
    durable::write(Path::new(SCRIPT), format!("{shebang}{script}").as_bytes(), 0o700)?;
    let opened = File::create(log).and_then(|file| Ok((file.try_clone()?, file)));
    let (stdout, stderr) = opened.map_err(FileError::on("write", log))?;
    log::info!("running the pre-install script; its output goes to {SCRIPT_LOG}");
    // `timeout` ends the script's children too.
    let mut command = tools.command("timeout");
    command.args(["--kill-after=5", &limit.as_secs().to_string(), SCRIPT]).current_dir("/");
    let status = command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).status().await;
    let status =
        status.map_err(|source| HostError::Program { program: "timeout".into(), source })?;
    if status.success() {
        return Ok(durable::write(Path::new(SCRIPT_DONE), b"", PRIVATE).map(drop)?);
    }
    let ending = match TIMED_OUT.contains(&status.code()) {
        true => format!("did not end in {}", humantime::format_duration(limit)),
        false => format!("failed ({status})"),
    };
    let last = program::stdout(Command::new("tail").args(["--lines=2", SCRIPT_LOG])).await?;
    Err(HostError::Refused(format!(
        "the pre-install script {ending}: {}; see {SCRIPT_LOG}",
        last.trim()
    )))
}

pub async fn join(systemd: &Systemd, join: &Join) -> Result<(), HostError> {
    if has_joined() {
        return Ok(());
    }
    if is_under_way() {
        systemd.run(Job::Stop, kubelet::UNIT).await?;
        LEFTOVERS.iter().try_for_each(|path| durable::remove(Path::new(path)).map(drop))?;
    } else if let Some(theirs) = LEFTOVERS.iter().find(|path| Path::new(path).exists()) {
        return Err(HostError::Refused(format!(
            "{theirs} is left from another cluster; run `kubeadm reset`"
        )));
    }
    durable::write(Path::new(JOINING), b"", PRIVATE)?;
    // In a file, since anyone can read a command line. kubeadm bootstraps with the credentials in it.
    let cluster = json!({"server": join.server, "certificate-authority-data": join.ca});
    let discovery = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "join",
        "contexts": [{"name": "join", "context": {"cluster": "cluster", "user": "bootstrap"}}],
        "clusters": [{"name": "cluster", "cluster": cluster}],
        "users": [{"name": "bootstrap", "user": {"token": join.token}}],
    });
    durable::write(Path::new(DISCOVERY), discovery.to_string().as_bytes(), PRIVATE)?;
    let mut kubeadm = Command::new("kubeadm");
    kubeadm.args(["join", "--discovery-file", DISCOVERY]).arg(format!("--node-name={}", join.node));
    kubeadm.args(
        join.ignore_preflight_errors.iter().map(|it| format!("--ignore-preflight-errors={it}")),
    );
    let ran = program::long_output(&mut kubeadm).await;
    drop(fs::remove_file(DISCOVERY));
    let ran = ran?;
    if !ran.status.success() {
        let words = kubeadm_errors(&String::from_utf8_lossy(&ran.stderr))
            .replace(&join.token, "(the token)");
        return Err(HostError::Tool { program: "kubeadm join".into(), status: ran.status, words });
    }
    Ok(durable::remove(Path::new(JOINING)).map(drop)?)
}

/// The failed checks, each of which says what to fix; else its last word that is no boilerplate.
fn kubeadm_errors(stderr: &str) -> String {
    let lines = || stderr.lines().map(str::trim);
    let checks: Vec<_> = lines().filter(|line| line.starts_with("[ERROR ")).collect();
    if checks.is_empty() {
        return lines()
            .rfind(|line| !line.is_empty() && !line.contains("stack trace"))
            .unwrap_or_default()
            .into();
    }
    format!("{}; fix that, or name it in provision.ignorePreflightErrors", checks.join(" "))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_proxys_login_stays_out_of_errors() {
        let tools = super::Tools(vec![("http_proxy".into(), "http://me:p%40ss@proxy:3128".into())]);
        assert_eq!(
            tools.without_login("+ curl -x http://me:p%40ss@proxy:3128".into()),
            "+ curl -x http://(the login)@proxy:3128"
        );
    }
}
