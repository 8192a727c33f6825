//! What someone has put into a manifest. An upgrade writes each manifest anew, without it.

use drover_spec::NodeConfig;
use drover_spec::kubernetes::{Component, Release};
use tokio::process::Command;

use super::manifest::{self, FOLDER, Manifest};
use super::overlay::{self, Overlay};
use crate::linux::{HostError, program};

/// Asks kubeadm what it would write for the release that runs now.
pub async fn lost_in_upgrade(
    candidate: &NodeConfig,
    running: Release,
) -> Result<Vec<String>, HostError> {
    let mut kubeadm = Command::new("kubeadm");
    kubeadm.args(["upgrade", "diff", &format!("v{running}"), "--context-lines=10000"]);
    let ran = program::output(&mut kubeadm).await?;
    if !ran.status.success() {
        return Err(super::kubeadm::failure("upgrade diff", &ran));
    }
    let (diff, mut problems) = (String::from_utf8_lossy(&ran.stdout), Vec::new());
    for component in Component::ALL {
        let path = manifest::path(FOLDER, component).display().to_string();
        let (Some(live), Some(new)) = (Manifest::read(FOLDER, component)?, new_side(&diff, &path))
        else {
            continue;
        };
        let fresh = Manifest::parse(&new).ok_or_else(|| {
            HostError::Refused(format!("`kubeadm upgrade diff` shows no whole manifest for {path}"))
        })?;
        let upgraded = fresh.with(&Overlay::wanted(candidate, component, None));
        let lost = lost(&live.base(), &upgraded);
        if !lost.is_empty() {
            problems.push(format!(
                "the upgrade would drop {}, which only {path} has; put that in the spec or in the ConfigMap kubeadm-config, or take it out of the file",
                lost.join(", ")
            ));
        }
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
    let mounts = before.mounts().filter(|it| !after.has_mount(it));
    let variables = before.variables().filter(|name| after.variables().all(|it| it != *name));
    (flags(before.command()).filter_map(lost_flag))
        .chain(mounts.map(|it| format!("the mount {it}")))
        .chain(variables.map(|it| format!("the variable {it}")))
        .collect()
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
            Manifest::parse(&format!("{{metadata: {{}}, spec: {{containers: [{container}]}}}}"))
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
    }
}
