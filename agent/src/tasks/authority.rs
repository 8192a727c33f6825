//! Makes the keys for a rotation of the cluster's CAs, and finds what still needs the old ones.

use std::collections::BTreeMap;
use std::path::Path;

use drover_proto::durable::{self, FileError};
use drover_proto::succession::{self, is_by_old_ca};
use drover_proto::v1::SiteFile;
use drover_spec::NodeConfig;
use drover_spec::kubernetes::authority::{
    Authority, CLUSTER_CA, ETCD_CA, Stage, Succession, TOKEN_KEY,
};
use drover_spec::kubernetes::{Component, Runs};
use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, DnValue, IsCa};
use rcgen::{KeyIdMethod, KeyUsagePurpose, SubjectPublicKeyInfo};

use crate::sys::error::HostError;
use crate::sys::kept_files;
use crate::sys::kubeadm::manifest::{FOLDER, Manifest};
use crate::sys::kubeadm::pki::{self, LEAVES, NEW_KEYS};
use crate::sys::kubeadm::{command, site, trust};
use crate::sys::kubelet::{self, identity, lifetimes};
use crate::sys::systemd::Systemd;

const FILES: [&str; 4] = [CLUSTER_CA, "front-proxy-ca.crt", TOKEN_KEY, ETCD_CA];
/// Each has to name the file that is replaced.
const FLAGS: [(&str, &str); 4] = [
    ("client-ca-file", CLUSTER_CA),
    ("requestheader-client-ca-file", "front-proxy-ca.crt"),
    ("service-account-key-file", TOKEN_KEY),
    ("service-account-signing-key-file", "sa.key"),
];

pub async fn make(config: &NodeConfig) -> Result<Authority, HostError> {
    let has_etcd = config.runs() == Some(Runs::AllButEtcd)
        || Manifest::read(FOLDER, Component::Etcd)?.is_some();
    // An external etcd has a CA of its own.
    let names: Vec<_> = FILES.into_iter().filter(|it| has_etcd || *it != ETCD_CA).collect();
    if let Some(why) = obstacle(&names)? {
        return Err(HostError::Refused(format!("{why}, so Drover cannot replace it")));
    }
    durable::create_private_folder(Path::new(NEW_KEYS))?;
    let scratch =
        tempfile::tempdir_in(NEW_KEYS).map_err(FileError::on("write", NEW_KEYS.as_ref()))?;
    command::run_in_pki(&["init", "phase", "certs", "all"], scratch.path()).await?;
    let first = |text: String| pki::blocks(&text).into_iter().next().unwrap_or_default();
    let mut files = BTreeMap::new();
    for name in &names {
        let new = first(durable::read(&scratch.path().join(name))?.unwrap_or_default());
        files.insert((*name).to_owned(), Succession { old: first(pki::text(name)?), new });
    }
    let mut bridges = BTreeMap::new();
    for (name, pair) in files.iter().filter(|it| [CLUSTER_CA, ETCD_CA].contains(&it.0.as_str())) {
        let made = bridge(pair, &pki::text(&pki::key_of(name).to_string_lossy())?);
        let made = made.ok_or(HostError::Refused("the old CA cannot sign the new one".into()))?;
        bridges.insert(name.clone(), first(made));
    }
    let authority = Authority { stage: Stage::Trust, files, bridges };
    let folder = Path::new(NEW_KEYS).join(authority.id());
    durable::create_private_folder(&folder.join("etcd"))?;
    for key in names.into_iter().map(pki::key_of) {
        kept_files::copy(&scratch.path().join(&key), &folder.join(key))?;
    }
    Ok(authority)
}

fn obstacle(names: &[&str]) -> Result<Option<String>, HostError> {
    for name in names {
        if !pki::path(pki::key_of(name)).exists() {
            return Ok(Some(format!("the key of {name} is kept elsewhere")));
        }
        if pki::inspect(name, |it| Some(it.issuer() != it.subject())) == Some(true) {
            return Ok(Some(format!("{name} comes from another CA")));
        }
    }
    let manager = Manifest::read(FOLDER, Component::ControllerManager)?;
    let is_of_one_signer = |it: &&str| {
        it.starts_with("--cluster-signing-k") && it.contains("-cert-file")
            || it.starts_with("--cluster-signing-legacy")
    };
    if let Some(flag) = manager.iter().flat_map(Manifest::command).find(is_of_one_signer) {
        return Ok(Some(format!("its controller manager has a CA of its own in {flag}")));
    }
    let Some(server) = Manifest::read(FOLDER, Component::ApiServer)? else { return Ok(None) };
    let is_elsewhere = |(flag, name): &(&str, &str)| {
        let named = server.flag(flag).and_then(|it| server.host_path(it)?.canonicalize().ok());
        named != pki::path(name).canonicalize().ok()
    };
    Ok(FLAGS.into_iter().find(is_elsewhere).map(|(flag, name)| {
        format!("its API server's --{flag} is not {}", pki::path(name).display())
    }))
}

/// Go compares names byte by byte, so this one is written as Go writes it.
fn bridge(Succession { old, new }: &Succession, old_key: &str) -> Option<String> {
    let (params, public_key) = succession::inspect(new, |it| {
        let name = it.subject().iter_common_name().next()?.as_str().ok()?;
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params
            .distinguished_name
            .push(DnType::CommonName, DnValue::PrintableString(name.try_into().ok()?));
        params.not_before = it.validity().not_before.to_datetime();
        params.not_after = it.validity().not_after.to_datetime();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign];
        params.key_identifier_method = KeyIdMethod::PreSpecified(succession::key_id(it)?);
        params.use_authority_key_identifier_extension = true;
        Some((params, SubjectPublicKeyInfo::from_der(it.public_key().raw).ok()?))
    })?;
    Some(params.signed_by(&public_key, &pki::issuer(old, old_key)?).ok()?.pem())
}

pub fn share(id: &str) -> Result<Vec<SiteFile>, HostError> {
    let keys = site::read(
        pki::files_below(NEW_KEYS).filter(|it| it.iter().any(|part| part == id)),
        site::IN_A_MESSAGE,
    )?;
    Some(keys).filter(|it| !it.is_empty()).ok_or(HostError::Refused("it lacks the new keys".into()))
}

/// Each with what to do about it.
pub async fn old_certificates(
    systemd: &Systemd,
    config: &NodeConfig,
) -> Result<Vec<String>, HostError> {
    let Some(authority) = config.authority() else { return Ok(Vec::new()) };
    let is_old = |pem: &str| is_by_old_ca(pem, &authority.of(CLUSTER_CA));
    let mut found = Vec::new();
    for (name, issuer) in LEAVES {
        if pki::text(name).is_ok_and(|it| is_by_old_ca(&it, &authority.of(issuer))) {
            found.push(format!("{} (run `drover certs renew`)", pki::path(name).display()));
        }
    }
    for path in trust::kubeconfigs() {
        let text = durable::read(&path)?.unwrap_or_default();
        if trust::embedded(&text, "user", "client-certificate-data").iter().any(|it| is_old(&it.1))
        {
            found.push(format!("{} (replace or delete it)", path.display()));
        }
    }
    if let Some((_, install)) = kubelet::find(systemd).await? {
        let serving = lifetimes::serving(&install, &config.kubelet).map(|it| it.1);
        for path in serving.into_iter().chain(identity::client_certificate_file(&install)) {
            if durable::read(&path)?.is_some_and(|it| is_old(&it)) {
                found.push(format!(
                    "{} (have it issued anew, and restart the kubelet)",
                    path.display()
                ));
            }
        }
    }
    Ok(found)
}
