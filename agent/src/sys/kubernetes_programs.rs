//! containerd, the kubelet and kubeadm for a join or an upgrade. What is there and fits stays.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use drover_proto::durable::{self, FileError, PUBLIC};
use drover_spec::host::{CONTAINERD_CONFIG, Program, Programs, REGISTRIES};
use drover_spec::kubernetes::Release;
use drover_spec::{HostSetting, NodeConfig};
use tokio::process::Command;
use tokio::sync::Mutex;

use super::error::HostError;
use super::names::{CONTAINERD, KUBELET};
use super::reading::value;
use super::systemd::{Action, Systemd};
use super::tools::Tools;
use super::{originals, packages, program};

const DOWNLOADS: &str = "/var/lib/drover-agent/downloads";
const ARCHIVES: [&str; 5] = [".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.zst"];
const FORWARDING: &str = "/proc/sys/net/ipv4/ip_forward";
/// Unlike Drover's other files, these become the machine's own, and are written only where none is.
const HEADER: &str = "# Written once by Drover, when this machine joined its cluster.";

/// A plan's fetch and an install use the same files.
pub(super) static DOWNLOADING: Mutex<()> = Mutex::const_new(());

pub async fn install(
    systemd: &Systemd,
    tools: &Tools,
    config: &NodeConfig,
    version: &str,
) -> Result<(), HostError> {
    let release = Release::parse(version)
        .ok_or_else(|| HostError::Refused(format!("{version:?} is not a Kubernetes version")))?;
    let missing = lacking(release).await;
    write_once(CONTAINERD_CONFIG, &containerd_config(None))?;
    if !missing.is_empty() {
        obtain(tools, config, release, &missing).await?;
    }
    let still = lacking(release).await;
    if !still.is_empty() {
        let still = still.join(" and ");
        let minor = release.series();
        return Err(HostError::Refused(format!(
            "what was installed has no {still} for Kubernetes {minor}"
        )));
    }
    for name in ["kubelet", "kubeadm"] {
        packages::hold(tools, name).await?;
    }
    // Not `zz-`: the spec's own sysctls come after it.
    write_once("/etc/sysctl.d/90-drover-kubernetes.conf", "net.ipv4.ip_forward = 1\n")?;
    if value(FORWARDING) != "1" {
        fs::write(FORWARDING, "1").map_err(FileError::on("set", Path::new(FORWARDING)))?;
    }
    // Where the spec sets these too, they must not go when it stops doing so.
    originals::put_beneath_file(CONTAINERD_CONFIG, &with_header(&containerd_config(None)))?;
    originals::put_beneath_sysctl("net.ipv4.ip_forward", "1")?;
    let has_script = config.host.iter().any(|it| matches!(it, HostSetting::PreInstallScript(_)));
    let is_as_booted = missing.is_empty() && !has_script && runs_as_on_disk(systemd).await?;
    if !is_as_booted {
        systemd.reload().await?;
    }
    for (name, text) in [(CONTAINERD, CONTAINERD_UNIT), (KUBELET, KUBELET_UNIT)] {
        if systemd.unit(name).await?.is_none() {
            write_once(&format!("/etc/systemd/system/{name}"), text)?;
            systemd.reload().await?;
        }
        systemd.enable(name).await?;
    }
    if !is_as_booted {
        systemd.run(Action::Restart, CONTAINERD).await?;
    }
    Ok(())
}

/// Whether systemd knows both units as they are, and containerd has started since any of its files changed.
async fn runs_as_on_disk(systemd: &Systemd) -> Result<bool, HostError> {
    let (Some(kubelet), Some(runtime)) =
        (systemd.unit(KUBELET).await?, systemd.unit(CONTAINERD).await?)
    else {
        return Ok(false);
    };
    let folder = Path::new(CONTAINERD_CONFIG).with_file_name("");
    let settings = durable::children(&folder).flat_map(|it| durable::children(&it).chain([it]));
    let mut files = settings.chain(runtime.files).chain(runtime.environment_files);
    // A copy can keep its mtime, but not its ctime.
    let is_newer = |file| fs::metadata(file).is_ok_and(|it| it.ctime() >= runtime.started.0 / 1000);
    Ok(runtime.active_state == "active"
        && !kubelet.needs_reload
        && !runtime.needs_reload
        && !files.any(is_newer))
}

/// A cluster that is being adopted is never upgraded by that.
pub fn upgrade_asked_for(confirmed: &NodeConfig, candidate: &NodeConfig) -> Option<Release> {
    candidate
        .version()
        .filter(|it| confirmed.kubernetes.is_some() && confirmed.version() != Some(*it))
}

/// `None` if they come from the distribution.
pub(super) fn own_programs(config: &NodeConfig) -> Option<&[Program]> {
    config.host.iter().find_map(|setting| match setting {
        HostSetting::Programs(Programs(all)) => Some(all.as_slice()),
        _ => None,
    })
}

pub(super) fn is_archive(file: &Path) -> bool {
    ARCHIVES.iter().any(|end| file.to_string_lossy().ends_with(end))
}

async fn obtain(
    tools: &Tools,
    config: &NodeConfig,
    release: Release,
    names: &[&str],
) -> Result<(), HostError> {
    let _turn = DOWNLOADING.lock().await;
    match own_programs(config) {
        Some(downloads) => fetch_all(tools, downloads).await,
        None => packages::install(tools, release, names).await,
    }
}

pub async fn upgrade(
    tools: &Tools,
    config: &NodeConfig,
    name: &str,
    release: Release,
) -> Result<(), HostError> {
    if release_of(name).await != Some(release) {
        obtain(tools, config, release, &[name]).await?;
    }
    match release_of(name).await == Some(release) {
        true => packages::hold(tools, name).await,
        false => Err(HostError::Refused(format!("what was installed has no {name} {release}"))),
    }
}

async fn release_of(name: &str) -> Option<Release> {
    let arguments =
        if name == "kubeadm" { &["version", "--output=short"][..] } else { &["--version"] };
    let said = program::stdout(Command::new(name).args(arguments)).await.ok()?;
    Release::parse(said.split_whitespace().last()?)
}

async fn lacking(release: Release) -> Vec<&'static str> {
    let mut missing =
        Vec::from_iter((!program::is_installed("containerd")).then_some("containerd"));
    for name in ["kubelet", "kubeadm"] {
        let found = release_of(name).await;
        missing.extend(found.is_none_or(|it| it.series() != release.series()).then_some(name));
    }
    missing
}

/// Nothing is installed until every checksum has held.
async fn fetch_all(tools: &Tools, programs: &[Program]) -> Result<(), HostError> {
    let files = download_all(tools, programs).await?;
    let is_package =
        |file: &&PathBuf| file.extension().is_some_and(|end| end == "deb" || end == "rpm");
    for (Program { into, .. }, file) in
        programs.iter().zip(&files).filter(|(_, file)| !is_package(file))
    {
        let is_archive = is_archive(file);
        let into = Path::new(into.as_deref().unwrap_or(if is_archive {
            "/usr/local"
        } else {
            "/usr/local/bin"
        }));
        fs::create_dir_all(into).map_err(FileError::on("make the folder", into))?;
        let mut command = Command::new(if is_archive { "tar" } else { "install" });
        if is_archive {
            command.args([
                "--extract",
                "--no-same-owner",
                "--keep-directory-symlink",
                "--no-overwrite-dir",
            ]);
            command.arg("--file").arg(file).arg("--directory");
        } else {
            command.arg(file);
        }
        program::lasting_work(command.arg(into)).await?;
    }
    packages::install_files(tools, &files.iter().filter(is_package).collect::<Vec<_>>()).await?;
    // A power cut must not leave a program that answers with its version and is cut short.
    program::work(&mut Command::new("sync")).await?;
    Ok(fs::remove_dir_all(DOWNLOADS).map_err(FileError::on("remove", Path::new(DOWNLOADS)))?)
}

/// They stay until they are installed, or others are asked for.
pub(super) async fn download_all(
    tools: &Tools,
    programs: &[Program],
) -> Result<Vec<PathBuf>, HostError> {
    let is_wanted =
        |folder: &PathBuf| programs.iter().any(|it| folder.ends_with(it.sha256.to_string()));
    for folder in durable::children(Path::new(DOWNLOADS)).filter(|it| !is_wanted(it)) {
        fs::remove_dir_all(&folder).map_err(FileError::on("remove", &folder))?;
    }
    let mut files = Vec::new();
    for program in programs {
        files.push(fetch(tools, program).await?);
    }
    Ok(files)
}

async fn fetch(tools: &Tools, Program { url, sha256, .. }: &Program) -> Result<PathBuf, HostError> {
    let name = url
        .split(['?', '#'])
        .next()
        .and_then(|path| Path::new(path).file_name())
        .unwrap_or_default();
    let folder = Path::new(DOWNLOADS).join(sha256.to_string());
    durable::create_private_folder(&folder)?;
    let file = folder.join(name);
    if super::reading::sha256(&file).is_ok_and(|found| found == sha256.to_string()) {
        return Ok(file);
    }
    tools.download(url, &file).await?;
    let found = super::reading::sha256(&file)?;
    if found != sha256.to_string() {
        durable::remove(&file)?;
        return Err(HostError::Refused(format!(
            "{url} has the SHA-256 {found}, and the spec says {sha256}"
        )));
    }
    Ok(file)
}

fn write_once(path: &str, text: &str) -> Result<(), FileError> {
    if Path::new(path).exists() {
        return Ok(());
    }
    durable::write(Path::new(path), with_header(text).as_bytes(), PUBLIC).map(drop)
}

pub fn with_header(text: &str) -> String {
    format!("{HEADER}\n{text}")
}

/// Packages ship one with the CRI off, or with another cgroup driver than kubeadm gives the kubelet.
pub fn containerd_config(sandbox_image: Option<&str>) -> String {
    let cri = "plugins.\"io.containerd.grpc.v1.cri\"";
    let sandbox = |image| format!("[{cri}]\nsandbox_image = {}\n\n", toml::Value::from(image));
    let sandbox = sandbox_image.map(sandbox).unwrap_or_default();
    format!(
        "version = 2\n\n{sandbox}[{cri}.registry]\nconfig_path = \"{REGISTRIES}\"\n\n\
         [{cri}.containerd.runtimes.runc]\nruntime_type = \"io.containerd.runc.v2\"\n\n\
         [{cri}.containerd.runtimes.runc.options]\nSystemdCgroup = true\n"
    )
}

const CONTAINERD_UNIT: &str = "[Unit]
Description=containerd
After=network.target local-fs.target

[Service]
Type=notify
ExecStart=containerd
# Containers outlive a restart of containerd.
KillMode=process
Delegate=yes
Restart=always
TasksMax=infinity
LimitNOFILE=1048576

[Install]
WantedBy=multi-user.target
";

/// With the paths at which kubeadm leaves the kubelet's credentials, config and flags.
const KUBELET_UNIT: &str = "[Unit]
Description=Kubernetes kubelet
Wants=network-online.target
After=network-online.target containerd.service
StartLimitIntervalSec=0

[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \
--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS
Restart=always
RestartSec=10

[Install]
WantedBy=multi-user.target
";

/// Replaces kubeadm or the kubelet on disk, unless it has this very release.
pub async fn upgrade_program(
    config: &NodeConfig,
    name: &'static str,
    release: Release,
) -> Result<(), HostError> {
    let tools = Tools::of(config)?;
    let outcome = upgrade(&tools, config, name, release).await;
    outcome.map_err(|error| tools.masked(error))
}
