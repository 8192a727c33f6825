//! The data folder: where it may be, and whether a coordinator has run in it before.

use std::fs::File;
use std::path::{Path, PathBuf};

use drover_proto::durable;

use crate::error::Error;

pub const ADMIN_FILE: &str = "admin.yaml";
/// `kubeadm reset` empties these.
const WIPED: [&str; 4] = ["/var/lib/etcd", "/var/lib/kubelet", "/etc/kubernetes", "/var/lib/cni"];

/// Makes it if need be, and holds it for as long as the file is open.
pub fn lock(folder: &Path) -> Result<File, Error> {
    if let Some(wiped) = wiped_above(folder) {
        return Err(Error::Invalid(format!(
            "the data folder is in {wiped}, which `kubeadm reset` empties; move it, such as to /var/lib/drover"
        )));
    }
    durable::lock_private_folder(folder)?.ok_or_else(|| Error::FolderInUse(folder.to_owned()))
}

fn wiped_above(folder: &Path) -> Option<&'static str> {
    let real = resolve(folder);
    WIPED.into_iter().find(|it| real.starts_with(resolve(Path::new(it))))
}

/// As far as it exists.
fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let real = path
        .ancestors()
        .find_map(|it| Some(it.canonicalize().ok()?.join(path.strip_prefix(it).ok()?)));
    real.unwrap_or(path)
}

/// A new store would mean a new CA, which no node trusts.
pub fn refuse_new_store(folder: &Path) -> Result<(), Error> {
    if !folder.join(ADMIN_FILE).exists() {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "a coordinator has run in {}, and its store is missing or empty; check --etcd and --etcd-prefix, put drover.db back, \
         or run `drover restore`. For a new cluster, use an empty folder",
        folder.display()
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_kubeadm_empties_is_known_behind_a_link_too() {
        let links = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/var/lib", links.path().join("lib")).unwrap();
        assert_eq!(wiped_above(&links.path().join("lib/etcd/drover")), Some("/var/lib/etcd"));
        assert_eq!(wiped_above("/var/lib/etcd-drover".as_ref()), None);
    }
}
