//! Flags that someone has put into a manifest. An upgrade writes each manifest anew, without them.

use std::collections::BTreeSet;

use drover_spec::NodeConfig;
use drover_spec::kubernetes::{Component, Release};
use tokio::process::Command;

use super::manifest::{self, FOLDER, Manifest};
use super::overlay::Overlay;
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
        let (Some(live), Some(mut kept)) =
            (Manifest::read(FOLDER, component)?, flags_after(&diff, &path))
        else {
            continue;
        };
        let (base, own) = (live.base(), Overlay::wanted(candidate, component, None));
        kept.extend(own.flags.iter().filter_map(|it| flag_name(it)));
        let lost: Vec<_> =
            base.command().filter_map(flag_name).filter(|it| !kept.contains(it)).collect();
        if !lost.is_empty() {
            problems.push(format!(
                "the upgrade would drop --{}, which only {path} has; add that and its mounts to the ConfigMap kubeadm-config, or remove it",
                lost.join(", --")
            ));
        }
    }
    Ok(problems)
}

fn flag_name(word: &str) -> Option<&str> {
    word.strip_prefix("--")?.split('=').next()
}

/// The flags on the new side of `path`'s part of the diff; `None` if it has no part.
fn flags_after<'a>(diff: &'a str, path: &str) -> Option<BTreeSet<&'a str>> {
    let mut lines = diff.lines();
    lines.find(|line| line.strip_prefix("--- ").is_some_and(|it| it.trim() == path))?;
    let new_side = lines
        .take_while(|line| !line.starts_with("--- "))
        .filter_map(|line| line.strip_prefix([' ', '+']));
    let words = new_side.filter_map(|line| line.trim().strip_prefix("- "));
    Some(words.filter_map(|word| flag_name(word.trim_start_matches(['"', '\'']))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_new_side_of_the_named_file_counts() {
        let diff = "--- /a\n+++ new manifest\n@@ -1,3 +1,3 @@\n     - a\n     - --both=1\n-    - --old=1\n\
                    +    - '--new=a: b'\n--- /b\n+++ new manifest\n+    - --other\n";
        assert_eq!(flags_after(diff, "/a"), Some(["both", "new"].into()));
        assert_eq!(flags_after(diff, "/b"), Some(["other"].into()));
        assert_eq!(flags_after(diff, "/c"), None);
    }
}
