//! Has kubeadm make, join and reset a control plane.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;

use drover_proto::durable::{self, FileError, PRIVATE};
use drover_proto::v1::{Founding, Join};
use drover_spec::NodeConfig;
use drover_spec::kubernetes::{Component, ControlPlane};
use serde_json::{Value, json};
use tokio::process::Command;

use super::attempt::{self, ETCD_DATA};
use super::etcd::Etcd;
use super::manifest::{FOLDER, Manifest};
use super::overlay::Overlay;
use super::{OWN_FOLDER, files, snapshots, vip};
use crate::linux::systemd::Systemd;
use crate::linux::{HostError, program, provision, settings};

/// An upgrade leaves a copy of etcd's data here.
const BACKUPS: &str = "/etc/kubernetes/tmp";
const REPLACED: &str = "/etc/drover/replaced/etc/kubernetes";
pub const ADMIN: &str = "/etc/kubernetes/admin.conf";
pub const PATCHES: &str = "/etc/kubernetes/drover/patches";
const VERSION: &str = "kubeadm.k8s.io/v1beta4";
/// In a file, since it may hold a key, and anyone can read a command line.
const CONFIG: &str = "/run/drover/kubeadm.yaml";

pub async fn run(arguments: &[&str], ignored_checks: &[String]) -> Result<(), HostError> {
    let mut kubeadm = Command::new("kubeadm");
    kubeadm
        .args(arguments)
        .args(ignored_checks.iter().map(|it| format!("--ignore-preflight-errors={it}")));
    let ran = program::lasting_output(&kubeadm).await?;
    if ran.status.success() { Ok(()) } else { Err(failure(arguments[0], &ran)) }
}

pub fn failure(command: &str, ran: &Output) -> HostError {
    let words = errors(&String::from_utf8_lossy(&ran.stderr));
    HostError::Tool { program: format!("kubeadm {command}"), status: ran.status, words }
}

/// The failed checks, each of which says what to fix; else its last word that is no boilerplate.
fn errors(stderr: &str) -> String {
    let lines = || stderr.lines().map(str::trim);
    let checks: Vec<_> = lines().filter(|line| line.starts_with("[ERROR ")).collect();
    if checks.is_empty() {
        let start = lines().position(|line| line.starts_with("error"));
        let words: Vec<_> =
            lines().filter(|line| !line.is_empty() && !line.contains("stack trace")).collect();
        let said = start
            .map(|at| lines().skip(at).take(3).filter(|it| words.contains(it)).collect::<Vec<_>>());
        return said.map_or(words.last().copied().unwrap_or_default().into(), |it| it.join(" "));
    }
    format!("{}; fix that, or name it in provision.ignorePreflightErrors", checks.join(" "))
}

async fn run_with(
    arguments: &[&str],
    documents: &[Value],
    ignored_checks: &[String],
) -> Result<(), HostError> {
    let text: String = documents.iter().map(|it| format!("---\n{it}\n")).collect();
    durable::write(Path::new(CONFIG), text.as_bytes(), PRIVATE)?;
    let outcome = run(&[arguments, &["--config", CONFIG]].concat(), ignored_checks).await;
    durable::remove(Path::new(CONFIG))?;
    outcome
}

/// With these, what kubeadm writes has the overlay from its first start.
pub fn write_patches(config: &NodeConfig) -> Result<(), HostError> {
    durable::create_private_folder(Path::new(PATCHES))?;
    let mut written = Vec::new();
    for component in Component::ALL {
        let base = Manifest::read(FOLDER, component)?.map(|it| it.base());
        for (ending, patch) in Overlay::wanted(config, component, base.as_ref()).patches(component)
        {
            let path = Path::new(PATCHES).join(format!("{}{ending}", component.name()));
            durable::write(&path, patch.to_string().as_bytes(), PRIVATE)?;
            written.push(path);
        }
    }
    Ok(settings::files::keep_only(PATCHES, &written)?)
}

pub fn ranges(all: &[impl ToString]) -> Option<String> {
    (!all.is_empty()).then(|| all.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))
}

fn plane_of(config: &NodeConfig) -> Result<&ControlPlane, HostError> {
    config
        .control_plane()
        .ok_or(HostError::Refused("its settings are not those of a control plane".into()))
}

/// What `init` and `join` share. Without `taints`, kubeadm keeps workloads off the node.
fn local(kind: &str, node: &str, runs_workloads: bool) -> Value {
    let registration = json!({"name": node, "taints": runs_workloads.then_some([0; 0])});
    json!({"apiVersion": VERSION, "kind": kind, "nodeRegistration": registration, "patches": {"directory": PATCHES}})
}

/// kubeadm picks an address of the family that it is given.
fn api_endpoint(plane: &ControlPlane) -> Value {
    let is_ipv6 = plane.service_cidrs.first().is_some_and(|it| it.addr().is_ipv6());
    json!({"advertiseAddress": if is_ipv6 { "::" } else { "0.0.0.0" }})
}

async fn prepare(systemd: &Systemd, config: &NodeConfig) -> Result<(), HostError> {
    attempt::clear_the_way(systemd).await?;
    files::write(config, None)?;
    write_patches(config)
}

pub async fn found(
    systemd: &Systemd,
    config: &NodeConfig,
    order: &Founding,
) -> Result<(), HostError> {
    let plane = plane_of(config)?;
    if provision::has_joined() {
        return Ok(());
    }
    provision::runtime::check(config, "systemd", &order.ignore_preflight_errors).await?;
    prepare(systemd, config).await?;
    if let Some(endpoint) = &plane.endpoint {
        let mut curl = Command::new("curl");
        curl.args([
            "--silent",
            "--insecure",
            "--globoff",
            "--noproxy",
            "*",
            "--max-time",
            "1",
            "--url",
        ]);
        let said = program::stdout(curl.arg(format!("https://{endpoint}/version"))).await?;
        if said.contains("gitVersion") || said.contains("\"Status\"") {
            return Err(HostError::Refused(format!(
                "a cluster answers at {endpoint} already; enroll its control planes"
            )));
        }
    }
    let mut init = local("InitConfiguration", &order.node, order.runs_workloads);
    init["localAPIEndpoint"] = api_endpoint(plane);
    // Each machine that joins gets a token of its own.
    init["bootstrapTokens"] = json!([{"ttl": "1m"}]);
    let cluster = json!({
        "apiVersion": VERSION,
        "kind": "ClusterConfiguration",
        "clusterName": order.cluster,
        "kubernetesVersion": config.version().map(|it| format!("v{it}")),
        "controlPlaneEndpoint": plane.endpoint,
        "imageRepository": plane.image_repository,
        "networking": {
            "podSubnet": ranges(&plane.pod_cidrs),
            "serviceSubnet": ranges(&plane.service_cidrs),
            "dnsDomain": plane.dns_domain,
        },
        "apiServer": {"certSANs": plane.cert_sans},
        "proxy": {"disabled": plane.without_kube_proxy},
        "dns": {"disabled": plane.without_core_dns},
    });
    let (documents, ignored) = ([init, cluster], &order.ignore_preflight_errors);
    attempt::make(async {
        vip::ensure(systemd, config).await?;
        run_with(&["init", "--skip-token-print"], &documents, ignored).await
    })
    .await
}

/// Puts the cluster's CAs into a Secret for two hours, encrypted with `key`.
pub async fn share_certificates(config: &NodeConfig, key: &str) -> Result<(), HostError> {
    let init = json!({"apiVersion": VERSION, "kind": "InitConfiguration", "certificateKey": key});
    let version = super::api_server()?.and_then(|it| it.release()).or(config.version());
    let cluster = json!({"apiVersion": VERSION, "kind": "ClusterConfiguration", "kubernetesVersion": version.map(|it| format!("v{it}"))});
    let arguments =
        ["init", "phase", "upload-certs", "--upload-certs", "--skip-certificate-key-print"];
    run_with(&arguments, &[init, cluster], &[]).await
}

/// `discovery` is a kubeconfig with the bootstrap token.
pub async fn join(
    systemd: &Systemd,
    config: &NodeConfig,
    order: &Join,
    discovery: &str,
) -> Result<(), HostError> {
    let mut join = local("JoinConfiguration", &order.node, order.runs_workloads);
    join["discovery"] = json!({"file": {"kubeConfigPath": discovery}});
    join["controlPlane"] = json!({"certificateKey": order.certificate_key, "localAPIEndpoint": api_endpoint(plane_of(config)?)});
    prepare(systemd, config).await?;
    attempt::make(run_with(&["join"], &[join], &order.ignore_preflight_errors)).await?;
    // It votes in etcd now, so a failure here is left to drift repair and resets nothing.
    vip::ensure(systemd, config).await
}

/// Another control plane has removed its etcd member already.
pub async fn reset(systemd: &Systemd, config: &NodeConfig) -> Result<(), HostError> {
    // A reset that is run again finds no manifest.
    let note = Path::new(OWN_FOLDER).join("etcd-data");
    if let Some(etcd) = Etcd::find()? {
        let folder = etcd.data_folder().unwrap_or(ETCD_DATA.into());
        durable::write(&note, folder.as_os_str().as_encoded_bytes(), PRIVATE)?;
    }
    let data = durable::read(&note)?.map(PathBuf::from);
    vip::remove(systemd).await?;
    run(&["reset", "--force", "--skip-phases", "remove-etcd-member"], &[]).await?;
    // All of these hold the cluster's Secrets, or the keys to them.
    let is_etcds = |it: &PathBuf| {
        it.file_name().is_some_and(|it| {
            ["member", "restoring"].iter().any(|start| it.to_string_lossy().starts_with(start))
        })
    };
    let copies = data.iter().flat_map(|it| durable::children(it)).filter(is_etcds);
    for folder in copies
        .chain([snapshots::FOLDER, BACKUPS, REPLACED, OWN_FOLDER].map(PathBuf::from))
        .filter(|it| it.exists())
    {
        // The folder itself may be a mount.
        let remove =
            |it: PathBuf| if it.is_dir() { fs::remove_dir_all(it) } else { fs::remove_file(it) };
        durable::children(&folder).try_for_each(remove).map_err(FileError::on("empty", &folder))?;
        drop(fs::remove_dir(&folder));
    }
    let mut of_host = config.clone();
    of_host.secrets.retain(|name, _| config.host.iter().any(|it| it.secret() == Some(name)));
    settings::secrets::keep_only(&of_host)?;
    provision::forget_having_joined()?;
    provision::end()
}
