//! Gets the kubelet new certificates, which it takes at its next start.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use drover_proto::durable::{self, FileError, PRIVATE};
use drover_proto::now;
use drover_proto::succession::{self, decode, encode, is_by_old_ca};
use drover_proto::text::error_chain;
use drover_proto::v1::Lifetime;
use drover_proto::v1::lifetime::Kind;
use drover_spec::NodeConfig;
use drover_spec::kubernetes::authority::{Authority, CLUSTER_CA};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::{Value, json};

use crate::sys::error::HostError;
use crate::sys::kubeadm::api::Api;
use crate::sys::kubelet::install::Install;
use crate::sys::kubelet::lifetimes::Lifetimes;
use crate::sys::kubelet::{self, identity};
use crate::sys::reading::{read_yaml, value};
use crate::sys::systemd::Systemd;

/// When those end that a renewal was tried for. Each try restarts the kubelet, so each gets one.
const TRIED: &str = "/var/lib/drover-agent/renewals";
const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
/// A new leader of the controller managers may have to be elected first.
const TIME_TO_SIGN: Duration = Duration::from_secs(60);

pub fn due<'a>(config: &NodeConfig, all: &'a [Lifetime]) -> Vec<&'a Lifetime> {
    let is_due = |it: &&Lifetime| {
        config.kubernetes.is_some()
            && matches!(it.kind(), Kind::KubeletClient | Kind::KubeletSelfSigned)
            && it.is_near_its_end(now())
            && !value(TRIED).lines().any(|line| line == mark(it))
    };
    all.iter().filter(is_due).collect()
}

fn mark(lifetime: &Lifetime) -> String {
    format!("{} {}", lifetime.kind, lifetime.ends)
}

fn own_pair(install: &Install) -> [PathBuf; 2] {
    ["kubelet.crt", "kubelet.key"].map(|it| identity::certificate_folder(install).join(it))
}

/// Those that [`renew_what_is_due`] would delete. With only one of them, the kubelet does not start.
pub async fn files_at_stake(
    systemd: &Systemd,
    config: &NodeConfig,
) -> Result<Vec<PathBuf>, HostError> {
    let Some((_, install)) = kubelet::find(systemd).await? else { return Ok(Vec::new()) };
    let all = Lifetimes::read("", &install, &config.kubelet).found;
    let is_due = due(config, &all).iter().any(|it| it.kind() == Kind::KubeletSelfSigned);
    Ok(if is_due { own_pair(&install).into() } else { Vec::new() })
}

pub async fn renew_what_is_due(systemd: &Systemd, config: &NodeConfig) -> Result<(), HostError> {
    let Some((_, install)) = kubelet::find(systemd).await? else { return Ok(()) };
    for lifetime in due(config, &Lifetimes::read("", &install, &config.kubelet).found) {
        let tried = format!("{}\n{}", value(TRIED), mark(lifetime));
        durable::write(Path::new(TRIED), tried.as_bytes(), PRIVATE)?;
        if lifetime.kind() == Kind::KubeletSelfSigned {
            // The kubelet makes a pair where it finds neither.
            own_pair(&install).iter().try_for_each(|it| durable::remove(it).map(drop))?;
        } else if let Err(error) = request(&install).await {
            // The status goes on naming it, and this may be a trial of something else.
            log::error!("the kubelet's certificate is not renewed: {}", error_chain(&error));
        }
    }
    Ok(())
}

pub async fn reissue(systemd: &Systemd, authority: &Authority) -> Result<(), HostError> {
    match kubelet::find(systemd).await? {
        Some((_, install)) if is_by_old_ca(&present(&install), &authority.of(CLUSTER_CA)) => {
            request(&install).await
        }
        _ => Ok(()),
    }
}

fn present(install: &Install) -> String {
    String::from_utf8_lossy(&identity::client_certificate(install).unwrap_or_default()).into()
}

/// As the kubelet itself does when its certificate is near its end, and into the same files.
async fn request(install: &Install) -> Result<(), HostError> {
    let kubeconfig = install.flag("kubeconfig").unwrap_or_default();
    let unusable =
        || HostError::Refused(format!("the certificate in {kubeconfig} cannot be renewed"));
    let user = succession::inspect(&present(install), |it| {
        Some(it.subject().iter_common_name().next()?.as_str().ok()?.to_owned())
    });
    let key = KeyPair::generate().map_err(|_| HostError::Random)?;
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, user.ok_or_else(unusable)?);
    let asked = params.serialize_request(&key).and_then(|it| it.pem()).map_err(|_| unusable())?;
    let certificate = signed(&Api::of(kubeconfig)?, &asked).await?;

    let folder = identity::certificate_folder(install);
    let time = jiff::Timestamp::now().strftime("%Y-%m-%d-%H-%M-%S");
    let [file, link, current] = [time.to_string(), "updated".into(), "current".into()]
        .map(|it| folder.join(format!("kubelet-client-{it}.pem")));
    durable::write(&file, (certificate + &key.serialize_pem()).as_bytes(), PRIVATE)?;
    durable::link(&link, &file)?;
    durable::rename(&link, &current)?;
    if identity::client_certificate_file(install).as_ref() != Some(&current) {
        let mut config = read_yaml(kubeconfig)?;
        for entry in
            config["users"].as_array_mut().into_iter().flatten().filter(|it| it.is_object())
        {
            entry["user"] = json!({"client-certificate": current, "client-key": current});
        }
        let path = Path::new(kubeconfig);
        let text = serde_saphyr::to_string(&config).map_err(std::io::Error::other);
        durable::write(path, text.map_err(FileError::on("write", path))?.as_bytes(), PRIVATE)?;
    }
    Ok(())
}

async fn signed(api: &Api, request: &str) -> Result<String, HostError> {
    let object = json!({
        "apiVersion": "certificates.k8s.io/v1",
        "kind": "CertificateSigningRequest",
        "metadata": {"generateName": "drover-"},
        "spec": {
            "request": encode(request),
            "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
            "usages": ["digital signature", "client auth"],
        },
    });
    let made = api.create(REQUESTS, &object).await?;
    let name = made["metadata"]["name"].as_str().unwrap_or_default();
    let began = Instant::now();
    while began.elapsed() < TIME_TO_SIGN {
        let now: Value = api.get(&format!("{REQUESTS}/{name}")).await?.unwrap_or_default();
        if let Some(certificate) = now["status"]["certificate"].as_str().and_then(decode) {
            return Ok(certificate);
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Err(HostError::Refused(format!(
        "nothing has approved and signed the kubelet's request {name}; see `kubectl get csr`"
    )))
}
