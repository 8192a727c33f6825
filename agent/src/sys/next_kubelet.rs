//! The next version's kubelet, unpacked beside the installed one so that it can be asked before an upgrade.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use drover_proto::durable::{self, FileError};
use drover_spec::kubernetes::Release;
use drover_spec::{Digest, NodeConfig};
use serde_json::json;
use tokio::process::Command;

use super::error::HostError;
use super::kubernetes_programs::{DOWNLOADING, download_all, is_archive, own_programs};
use super::tools::Tools;
use super::{packages, program};

const FOLDER: &str = "/var/lib/drover-agent/next-kubelet";
const NAME: &str = "kubelet";

/// Installs nothing. `None` where the kubelet comes in an rpm.
pub async fn fetch(config: &NodeConfig, release: Release) -> Result<Option<PathBuf>, HostError> {
    let _turn = DOWNLOADING.lock().await;
    let source = Digest::of(json!([release, own_programs(config)]).to_string().as_bytes());
    let kubelet = Path::new(FOLDER).join(source.short());
    if kubelet.exists() {
        return Ok(Some(kubelet));
    }
    forget()?;
    durable::create_private_folder(Path::new(FOLDER))?;
    let scratch = tempfile::tempdir_in(FOLDER).map_err(FileError::on("write", FOLDER.as_ref()))?;
    let tools = Tools::of(config)?;
    let files = match own_programs(config) {
        Some(programs) => download_all(&tools, programs).await,
        None if !program::is_installed("apt-get") => return Ok(None),
        None => packages::download_deb(&tools, release, NAME, scratch.path()).await,
    };
    let files = files.map_err(|error| tools.masked(error))?;
    for file in &files {
        unpack(file, scratch.path()).await?;
    }
    match program_in(scratch.path()) {
        Some(found) => {
            fs::File::open(&found)
                .and_then(|it| it.sync_all())
                .map_err(FileError::on("write", &found))?;
            durable::rename(&found, &kubelet)?;
            Ok(Some(kubelet))
        }
        None if files.iter().any(|it| it.extension().is_some_and(|end| end == "rpm")) => Ok(None),
        None => Err(HostError::Refused("`host.programs` has no kubelet".into())),
    }
}

async fn unpack(file: &Path, into: &Path) -> Result<(), HostError> {
    if is_archive(file) {
        let had_it = named_kubelet_in(into).next().is_some();
        let mut tar = Command::new("tar");
        tar.args(["--extract", "--no-same-owner", "--file"]).arg(file).arg("--directory").arg(into);
        let ran = program::long_output(tar.args(["--no-anchored", NAME])).await?;
        // It also fails for an archive that holds only other programs, and then writes nothing.
        if !had_it && named_kubelet_in(into).next().is_some() {
            program::succeeded(&tar, &ran)
        } else {
            Ok(())
        }
    } else if file.extension().is_some_and(|it| it == "deb") {
        program::work(Command::new("dpkg-deb").arg("--extract").arg(file).arg(into)).await
    } else if file.ends_with(NAME) {
        program::work(Command::new("install").arg(file).arg(into)).await
    } else {
        Ok(())
    }
}

/// A package also has a folder and a file of settings by that name.
fn program_in(folder: &Path) -> Option<PathBuf> {
    let is_program = |it: &walkdir::DirEntry| {
        it.metadata().is_ok_and(|about| about.is_file() && about.permissions().mode() & 0o100 != 0)
    };
    Some(named_kubelet_in(folder).find(is_program)?.into_path())
}

fn named_kubelet_in(folder: &Path) -> impl Iterator<Item = walkdir::DirEntry> {
    walkdir::WalkDir::new(folder).into_iter().flatten().filter(|it| it.file_name() == NAME)
}

pub fn forget() -> Result<(), FileError> {
    match Path::new(FOLDER).exists() {
        true => fs::remove_dir_all(FOLDER).map_err(FileError::on("remove", FOLDER.as_ref())),
        false => Ok(()),
    }
}
