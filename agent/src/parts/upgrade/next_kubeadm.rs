//! Asks the next version's kubeadm about this machine and the cluster's settings, while nothing has changed yet.

use std::collections::BTreeSet;
use std::path::Path;

use drover_proto::durable::{self, FileError, PRIVATE};
use drover_spec::NodeConfig;
use drover_spec::kubernetes::Release;
use serde_json::json;
use tokio::process::Command;

use crate::sys::error::HostError;
use crate::sys::kubeadm::{cluster_config, command};
use crate::sys::program::{self, RUN};
use crate::sys::systemd::Systemd;
use crate::sys::{kubelet, next_programs};

/// The other checks are for a machine that is in no cluster.
const CHECKS: [&str; 3] = ["SystemVerification", "CRI", "ContainerRuntimeVersion"];
/// Up to 1.34, kubeadm only warns of a runtime that it cannot talk to.
const DEAF_RUNTIME: &str = "the interface used for talking to the container runtime";

/// What it has against the upgrade, and the installed one has not. Empty until it has been fetched.
pub async fn objections(
    systemd: &Systemd,
    config: &NodeConfig,
    release: Release,
) -> Result<Vec<String>, HostError> {
    let program = next_programs::path(config, release, "kubeadm");
    if program::output(Command::new(&program).arg("version")).await.is_err() {
        return Ok(Vec::new());
    }
    let mut cluster = cluster_config::cluster().await?;
    // An external etcd would be asked, with keys that a worker lacks.
    cluster["etcd"] = json!({});
    let ignored = config.kubernetes.as_ref().map(|it| &it.ignore_preflight_errors);
    let registration = json!({"criSocket": kubelet::runtime_endpoint(systemd).await});
    let init = json!({"apiVersion": cluster["apiVersion"], "kind": "InitConfiguration", "nodeRegistration": registration});
    durable::create_private_folder(Path::new(RUN))?;
    let scratch = tempfile::tempdir_in(RUN).map_err(FileError::on("write", RUN.as_ref()))?;
    // A worker has the CA without its key, which kubeadm takes for a control plane that lacks its certificates.
    cluster["certificatesDir"] = json!(scratch.path().join("pki"));
    let file = scratch.path().join("config");
    durable::write(&file, format!("{init}\n---\n{cluster}\n").as_bytes(), PRIVATE)?;
    let ask = async |program: &Path| {
        let mut kubeadm = Command::new(program);
        kubeadm.args(["init", "phase", "preflight", "--dry-run", "--config"]).arg(&file);
        kubeadm.args(
            ignored.into_iter().flatten().map(|it| format!("--ignore-preflight-errors={it}")),
        );
        let ran = program::output(kubeadm.env("KUBEADM_INIT_DRYRUN_DIR", scratch.path())).await?;
        let said = String::from_utf8_lossy(&ran.stderr);
        let mut found = if ran.status.success() { BTreeSet::new() } else { findings(&said) };
        if said.contains(DEAF_RUNTIME) {
            found.insert("it cannot talk to the container runtime; upgrade that first".into());
        }
        Ok::<_, HostError>(found)
    };
    let found = ask(&program).await?;
    let known = if found.is_empty() { BTreeSet::new() } else { ask(Path::new("kubeadm")).await? };
    Ok(found.difference(&known).map(|it| format!("kubeadm {release} refuses: {it}")).collect())
}

fn findings(stderr: &str) -> BTreeSet<String> {
    let failed: Vec<_> =
        stderr.lines().map(str::trim).filter(|it| it.starts_with("[ERROR ")).collect();
    if failed.is_empty() {
        return [command::errors(stderr)].into();
    }
    let counts = |line: &&str| CHECKS.iter().any(|it| line.starts_with(&format!("[ERROR {it}]")));
    failed.into_iter().filter(counts).map(command::errors).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_in_use_is_no_objection_and_an_old_cgroup_version_is() {
        let port = "\t[ERROR Port-10250]: Port 10250 is in use\n";
        assert!(findings(port).is_empty());
        let found = findings(&format!(
            "{port}\t[ERROR SystemVerification]: cgroups v1 support is deprecated"
        ));
        assert!(found.len() == 1 && found.iter().all(|it| it.contains("cgroups v1")));
        assert!(
            findings("error: featureGates: Invalid value")
                .first()
                .unwrap()
                .contains("featureGates")
        );
    }
}
