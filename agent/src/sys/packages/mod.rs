//! The distribution's package manager: apt or dnf. This file installs Kubernetes and Drover's own tools with it.

mod apt;
mod dnf;
pub mod effects;
pub mod find;
pub mod manager;
pub mod store;
pub mod updates;

use std::path::{Path, PathBuf};

use drover_proto::durable::{self, FileError, PUBLIC};
use drover_spec::NodeConfig;
use drover_spec::kubernetes::Release;
use tokio::process::Command;

use super::error::HostError;
use super::program;
use super::tools::Tools;

const APT_KEY: &str = "/etc/apt/keyrings/drover-kubernetes.asc";
const APT_SOURCE: &str = "/etc/apt/sources.list.d/drover-kubernetes.list";
/// It is empty unless dpkg runs, or was interrupted.
const DPKG_JOURNAL: &str = "/var/lib/dpkg/updates";
const DNF_SOURCE: &str = "/etc/yum.repos.d/drover-kubernetes.repo";

/// Kubernetes keeps one for each minor release.
fn repository(release: Release, kind: &str) -> String {
    format!("https://pkgs.k8s.io/core:/stable:/v{}/{kind}/", release.series())
}

/// At boot, cloud-init or unattended upgrades often hold the lock. Files in `/etc` are never replaced.
fn apt(tools: &Tools, action: &str) -> Command {
    let mut apt = tools.command("apt-get");
    apt.args([
        "--yes",
        "--quiet",
        "-o",
        "DPkg::Lock::Timeout=300",
        "-o",
        "Dpkg::Options::=--force-confold",
    ]);
    apt.arg(action);
    apt
}

/// Kubernetes' repository excludes its own packages, as a hold would. Other excludes stay in force.
fn dnf(tools: &Tools) -> Command {
    let mut dnf = tools.command("dnf");
    dnf.args(["--assumeyes", "--quiet", "--setopt=disable_excludes=kubernetes,drover-kubernetes"]);
    dnf
}

/// From the machine's own repositories, and from Kubernetes' if those lack the release.
pub async fn install(tools: &Tools, release: Release, missing: &[&str]) -> Result<(), HostError> {
    log::info!("installing {} for Kubernetes {release}", missing.join(", "));
    if program::is_installed("apt-get") {
        install_debs(tools, release, missing).await
    } else if program::is_installed("dnf") {
        install_rpms(tools, release, missing).await
    } else {
        Err(HostError::Refused("this machine has neither apt nor dnf; use host.programs".into()))
    }
}

async fn install_debs(tools: &Tools, release: Release, missing: &[&str]) -> Result<(), HostError> {
    prepare_apt(tools).await?;
    let pinned = missing.iter().map(|&name| match name {
        "containerd" => name.to_owned(),
        _ => format!("{name}={release}-*"),
    });
    let mut install = apt(tools, "install");
    install.args(["--allow-downgrades", "--allow-change-held-packages"]).args(pinned);
    match missing {
        ["containerd"] => program::lasting_work(&install).await,
        _ => with_source_of(tools, release, program::lasting_work(&install)).await,
    }
}

/// Into `folder`, without installing it. Returns the files there.
pub async fn download_deb(
    tools: &Tools,
    release: Release,
    name: &str,
    folder: &Path,
) -> Result<Vec<PathBuf>, HostError> {
    durable::remove(Path::new(APT_SOURCE))?;
    program::lasting_work(&apt(tools, "update")).await?;
    let mut download = apt(tools, "download");
    download.arg(format!("{name}={release}-*")).current_dir(folder);
    with_source_of(tools, release, program::work(&mut download)).await?;
    Ok(durable::children(folder).collect())
}

async fn with_source_of(
    tools: &Tools,
    release: Release,
    work: impl Future<Output = Result<(), HostError>>,
) -> Result<(), HostError> {
    let offered = program::stdout(Command::new("apt-cache").args(["madison", "kubeadm"])).await?;
    let outcome = async {
        if !offered.contains(&format!(" {release}-")) {
            add_apt_source(tools, release).await?;
        }
        work.await
    };
    let outcome = outcome.await;
    durable::remove(Path::new(APT_SOURCE))?;
    outcome
}

/// For one install only, and not beside the machine's own entry for the same repository: apt reads no
/// source at all while two entries name different keys for one.
async fn add_apt_source(tools: &Tools, release: Release) -> Result<(), HostError> {
    let repository = repository(release, "deb");
    let key = Path::new(APT_KEY);
    let mut sources = Command::new("apt-get");
    sources.args(["indextargets", "--no-release-info", "--format", "$(REPO_URI)"]);
    let sources = program::stdout(&mut sources).await?;
    if sources.lines().any(|it| it == repository) {
        return Ok(());
    }
    key.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(FileError::on("write", key))?;
    tools.download(&format!("{repository}Release.key"), key).await?;
    let entry = format!("deb [signed-by={APT_KEY}] {repository} /\n");
    durable::write(Path::new(APT_SOURCE), entry.as_bytes(), PUBLIC)?;
    program::lasting_work(&apt(tools, "update")).await
}

async fn prepare_apt(tools: &Tools) -> Result<(), HostError> {
    mend_dpkg(tools).await?;
    program::lasting_work(&apt(tools, "update")).await
}

fn has_dpkg_journal() -> bool {
    durable::children(Path::new(DPKG_JOURNAL)).next().is_some()
}

/// Clears up after an install that was cut short, since apt does nothing until then.
async fn mend_dpkg(tools: &Tools) -> Result<(), HostError> {
    program::await_lasting().await;
    durable::remove(Path::new(APT_SOURCE))?;
    if has_dpkg_journal() {
        let mut configure = tools.command("dpkg");
        configure.args(["--force-confold", "--configure", "--pending"]);
        // It also fails while another dpkg is at work, and apt waits for that one.
        if let Err(error) = program::lasting_work(&configure).await {
            log::warn!("cannot finish what dpkg had begun: {error}");
        }
    }
    Ok(())
}

/// An upgrade of the system must not take the kubelet past the control plane. It does nothing unless
/// `name` is from a deb, and is not held yet.
pub async fn hold(tools: &Tools, name: &str) -> Result<(), HostError> {
    if !program::is_installed("apt-mark") {
        return Ok(());
    }
    let mut query = Command::new("dpkg-query");
    query.args(["--show", "--showformat=${db:Status-Want}", name]);
    if program::stdout(&mut query).await?.trim() == "install" {
        mend_dpkg(tools).await?;
        program::lasting_work(Command::new("apt-mark").args(["hold", name])).await?;
    }
    Ok(())
}

async fn install_rpms(tools: &Tools, release: Release, missing: &[&str]) -> Result<(), HostError> {
    if missing != ["containerd"] {
        offer_rpms(tools, release).await?;
    }
    let pinned = missing
        .iter()
        .map(|&name| if name == "containerd" { name.into() } else { format!("{name}-{release}") });
    program::lasting_work(dnf(tools).arg("install").args(pinned)).await
}

async fn offer_rpms(tools: &Tools, release: Release) -> Result<(), HostError> {
    let offered =
        program::long_output(dnf(tools).args(["list", &format!("kubeadm-{release}")])).await?;
    if !offered.status.success() {
        let url = repository(release, "rpm");
        let source = format!(
            "[drover-kubernetes]\nname=Kubernetes\nbaseurl={url}\ngpgcheck=1\n\
             gpgkey={url}repodata/repomd.xml.key\nexclude=kubelet kubeadm kubectl\n"
        );
        durable::write(Path::new(DNF_SOURCE), source.as_bytes(), PUBLIC)?;
    }
    Ok(())
}

/// Unlike `dnf download`, this checks the signatures. Returns no file if the package is installed already, or if
/// dnf lacks the option, as early releases of dnf 5 do.
pub async fn download_rpm(
    tools: &Tools,
    release: Release,
    name: &str,
    folder: &Path,
) -> Result<Vec<PathBuf>, HostError> {
    if !program::stdout(dnf(tools).args(["install", "--help"])).await?.contains("--destdir") {
        return Ok(Vec::new());
    }
    offer_rpms(tools, release).await?;
    let mut download = dnf(tools);
    download.args(["install", "--downloadonly", &format!("{name}-{release}"), "--destdir"]);
    program::work(download.arg(folder)).await.map_err(|error| tools.masked(error))?;
    Ok(durable::children(folder).filter(|it| it.is_file()).collect())
}

pub async fn install_package(tools: &Tools, name: &str) -> Result<(), HostError> {
    if !program::is_installed("apt-get") {
        return program::lasting_work(dnf(tools).args(["install", name])).await;
    }
    prepare_apt(tools).await?;
    program::lasting_work(apt(tools, "install").args(["--no-install-recommends", name])).await
}

pub async fn install_files(tools: &Tools, files: &[&PathBuf]) -> Result<(), HostError> {
    match files {
        [] => Ok(()),
        _ if program::is_installed("apt-get") => {
            mend_dpkg(tools).await?;
            program::lasting_work(
                apt(tools, "install").arg("--allow-change-held-packages").args(files),
            )
            .await
        }
        _ => program::lasting_work(dnf(tools).arg("install").args(files)).await,
    }
}

/// From the distribution, unless it is there.
pub async fn install_tool(config: &NodeConfig, name: &str) -> Result<(), HostError> {
    let tools = Tools::of(config)?;
    let outcome =
        if program::is_installed(name) { Ok(()) } else { install_package(&tools, name).await };
    outcome.map_err(|error| tools.masked(error))
}
