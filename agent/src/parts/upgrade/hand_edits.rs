//! Edits by hand to the manifests and the kubelet's config. An upgrade writes those files anew, without the edits.

use std::path::Path;

use drover_spec::NodeConfig;
use drover_spec::kubernetes::{Component, Release};
use tokio::process::Command;

use super::cluster_config::{self, KUBELET_CONFIG};
use crate::sys::error::HostError;
use crate::sys::kubeadm::manifest::{self, FOLDER, Manifest};
use crate::sys::kubeadm::overlay::{self, Overlay};
use crate::sys::program;
use crate::sys::reading::read_yaml;

/// It lasts until the new kubelet runs, which the program on disk does not show.
pub const UNDER_WAY: &str = "/var/lib/drover-agent/upgrading";

/// Empty once a first try has replaced the kubeadm that made the manifests, since the next has other defaults.
async fn diff(running: Release) -> Result<String, HostError> {
    let own =
        program::stdout(Command::new("kubeadm").args(["version", "--output", "short"])).await?;
    if Path::new(UNDER_WAY).exists() && own.trim() != format!("v{running}") {
        return Ok(String::new());
    }
    let mut kubeadm = Command::new("kubeadm");
    kubeadm.args(["upgrade", "diff", &format!("v{running}"), "--context-lines=10000"]);
    let ran = program::output(&mut kubeadm).await?;
    if !ran.status.success() {
        return Err(crate::sys::kubeadm::command::failure("upgrade diff", &ran));
    }
    Ok(String::from_utf8_lossy(&ran.stdout).into_owned())
}

/// Compares the manifests with what kubeadm would write for the release that runs now.
pub async fn lost_in_upgrade(
    confirmed: &NodeConfig,
    running: Release,
) -> Result<Vec<String>, HostError> {
    let (diff, mut problems) = (diff(running).await?, Vec::new());
    for component in Component::ALL {
        let path = manifest::path(FOLDER, component).display().to_string();
        let Some(live) = Manifest::read(FOLDER, component)?.map(|it| it.base()) else { continue };
        let fresh = match (component, new_side(&diff, &path)) {
            (Component::Etcd, _) => {
                let (cluster, server) = (
                    cluster_config::read("kubeadm-config", "ClusterConfiguration").await?,
                    manifest::api_server()?,
                );
                cluster_config::fresh_etcd(
                    &live,
                    &cluster,
                    server.as_ref().and_then(|it| it.flag("advertise-address")).unwrap_or_default(),
                )
            }
            (_, None) => continue,
            (_, Some(new)) => Manifest::parse(&new).ok_or_else(|| {
                HostError::Refused(format!(
                    "`kubeadm upgrade diff` shows no whole manifest for {path}"
                ))
            })?,
        };
        // As in kubeadm's patches, which leave out what the file has by itself.
        let overlay = Overlay::wanted(confirmed, component, Some(&live));
        let lost = lost(&live, &fresh.with(&overlay));
        let returning = taken_out(&live.with(&overlay), &fresh);
        if !returning.is_empty() {
            problems.push(format!(
                "the upgrade would bring back {}, which {path} lacks; put that into the file or, in an apply of its own, the spec, or take it out of the ConfigMap kubeadm-config",
                returning.join(", ")
            ));
        }
        if !lost.is_empty() {
            problems.push(format!(
                "the upgrade would drop {}, which only {path} has; put that in the ConfigMap kubeadm-config and every control plane's manifest, or move it from the file to the spec in an apply of its own",
                lost.join(", ")
            ));
        }
    }
    Ok(problems)
}

/// Every node gets the cluster's kubelet config in place of its own.
pub async fn lost_from_kubelet(candidate: &NodeConfig) -> Result<Vec<String>, HostError> {
    let own = read_yaml(KUBELET_CONFIG)?;
    let cluster = cluster_config::read("kubelet-config", "kubelet").await?;
    let spec = candidate.kubelet.config.clone().into();
    let has_resolved = Path::new(cluster_config::SYSTEMD_RESOLVER).exists();
    let lost = cluster_config::kubelet_differences(&own, &cluster, &spec, true);
    let mut returning = cluster_config::kubelet_differences(&cluster, &own, &spec, has_resolved);
    returning.retain(|it| !lost.contains(it));
    let mut problems = Vec::new();
    if !lost.is_empty() {
        problems.push(format!("the upgrade would reset {}, which only {KUBELET_CONFIG} has; put that in `kubelet.config`", lost.join(", ")));
    }
    if !returning.is_empty() {
        problems.push(format!("the upgrade would bring back {}, which {KUBELET_CONFIG} lacks; give that the value that you want in `kubelet.config`", returning.join(", ")));
    }
    Ok(problems)
}

/// Names only, since a value may be a secret.
fn lost(before: &Manifest, after: &Manifest) -> Vec<String> {
    let own = after.overlay().flags;
    let lost_flag = |(name, value): (&str, &str)| {
        let values: Vec<_> =
            flags(after.command()).filter(|it| it.0 == name).map(|it| it.1).collect();
        let is_kept = if overlay::is_list(name) {
            value
                .split(',')
                .all(|entry| values.iter().any(|it| it.split(',').any(|it| it == entry)))
        } else {
            // What the spec sets comes last, so the value before it does not count.
            values.contains(&value) || flags(own.iter().map(String::as_str)).any(|it| it.0 == name)
        };
        let part = if values.is_empty() { "" } else { "the value of " };
        (!is_kept).then(|| format!("{part}--{name}"))
    };
    let mounts = before
        .mounts()
        .filter(|it| !after.has_mount(it) || after.host_path(it) != before.host_path(it));
    let variables = before.variables().filter(|name| after.variables().all(|it| it != *name));
    // What a site's own patches most often change.
    let timings =
        ["livenessProbe", "readinessProbe", "startupProbe"].into_iter().flat_map(|probe| {
            ["failureThreshold", "initialDelaySeconds", "periodSeconds", "timeoutSeconds"]
                .map(|it| format!("containers/0/{probe}/{it}"))
        });
    let fields = timings
        .chain(["containers/0/resources", "containers/1", "initContainers"].map(String::from));
    let differs = |field: &String| {
        let [old, new] = [before, after].map(|it| it.0["spec"].pointer(&format!("/{field}")));
        old.is_some() && old != new
    };
    (flags(before.command()).filter_map(lost_flag))
        .chain(fields.filter(differs).map(|it| it.replace("containers/0/", "its ")))
        .chain(mounts.map(|it| format!("the mount {it}")))
        .chain(variables.map(|it| format!("the variable {it}")))
        .collect()
}

/// The flags that kubeadm writes, and the file does not have.
fn taken_out(live: &Manifest, fresh: &Manifest) -> Vec<String> {
    let lacking =
        flags(fresh.command()).filter(|(name, _)| flags(live.command()).all(|it| it.0 != *name));
    lacking.map(|(name, _)| format!("--{name}")).collect()
}

fn flags<'a>(words: impl Iterator<Item = &'a str>) -> impl Iterator<Item = (&'a str, &'a str)> {
    let flags = words.filter_map(|word| word.strip_prefix("--"));
    flags.map(|flag| flag.split_once('=').unwrap_or((flag, "true")))
}

/// The new text of `path`; `None` if the diff has no part for it.
fn new_side(diff: &str, path: &str) -> Option<String> {
    let mut lines = diff.lines();
    lines.find(|line| line.strip_prefix("--- ").is_some_and(|it| it.trim() == path))?;
    let part = lines.skip(1).take_while(|line| !line.starts_with("--- "));
    Some(part.filter_map(|line| line.strip_prefix([' ', '+'])).flat_map(|it| [it, "\n"]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_new_side_of_the_named_file_counts() {
        let diff = "--- /a\n+++ new manifest\n@@ -1,2 +1,2 @@\n both:\n-- old\n+- new\n\
                    --- /b\n+++ new manifest\n@@ -0,0 +1 @@\n+other\n";
        assert_eq!(new_side(diff, "/a").unwrap(), "both:\n- new\n");
        assert_eq!(new_side(diff, "/b").unwrap(), "other\n");
        assert_eq!(new_side(diff, "/c"), None);
    }

    #[test]
    fn an_edit_is_lost_unless_the_spec_has_it() {
        let manifest = |container: &str| {
            Manifest::parse(&format!("{{metadata: {{}}, spec: {{containers: [{container}], volumes: [{{name: m, hostPath: {{path: /m}}}}]}}}}"))
                .unwrap()
        };
        let fresh = manifest("{command: [a, --v=1, --on=true, '--authorization-mode=Node,RBAC']}");
        let edited = manifest(
            "{command: [a, --v=2, --on, --new=x, '--authorization-mode=Node,RBAC,Webhook'],
              env: [{name: A, value: b}], volumeMounts: [{name: m, mountPath: /m}]}",
        );
        let lost_with = |tuning| lost(&edited, &fresh.with(&Overlay::of_api_server(tuning, None)));
        assert_eq!(
            lost_with("{args: {authorization-mode: ABAC}}"),
            [
                "the value of --v",
                "--new",
                "the value of --authorization-mode",
                "the mount /m",
                "the variable A"
            ]
        );
        let all = "{args: {v: 3, new: x, authorization-mode: Webhook}, env: {A: b}, binds: /m}";
        assert_eq!(lost_with(all), [""; 0]);
        assert!(taken_out(&edited, &fresh).is_empty());
        assert_eq!(taken_out(&fresh, &edited), ["--new"]);
        let in_spec = fresh.with(&Overlay::of_api_server("{args: {new: y}}", None));
        assert!(taken_out(&in_spec, &edited).is_empty());
        assert_eq!(lost_with(&all.replace("/m", "'/other:/m'")), ["the mount /m"]);
    }
}
