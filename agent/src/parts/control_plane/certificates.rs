//! The control plane's certificates, and client certificates from the cluster's CA.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use drover_engine::Time;
use drover_proto::credentials::BACKDATING;
use drover_proto::durable::{self, FileError, PRIVATE, PUBLIC};
use drover_proto::v1::{Grant, KubernetesAccess};
use drover_spec::kubernetes::ControlPlane;
use rcgen::{CertificateParams, CertificateSigningRequestParams, DnType};
use x509_parser::extensions::GeneralName;

use crate::sys::error::HostError;
use crate::sys::kubeadm::command;
use crate::sys::kubeadm::manifest::Manifest;
use crate::sys::kubeadm::pki::{self, PKI, inspect, text};

const SERVING: &str = "apiserver.crt";
/// kubeadm binds it to cluster-admin. Unlike `system:masters`, that binding can be taken away.
const ADMINS: &str = "kubeadm:cluster-admins";

/// When the first of them ends.
pub fn expiry() -> Option<Time> {
    let ends = pki::LEAVES
        .iter()
        .filter_map(|(name, _)| inspect(name, |it| Some(it.validity().not_after.timestamp())));
    ends.min().map(|seconds| Time(seconds.saturating_mul(1000)))
}

pub async fn renew() -> Result<(), HostError> {
    command::run(&["certs", "renew", "all"], &[]).await
}

fn served_names() -> Option<BTreeSet<String>> {
    let name = |name: &GeneralName| match name {
        GeneralName::DNSName(name) => Some((*name).to_owned()),
        GeneralName::IPAddress(bytes) => <[u8; 4]>::try_from(*bytes)
            .map(IpAddr::from)
            .or_else(|_| <[u8; 16]>::try_from(*bytes).map(IpAddr::from))
            .ok()
            .map(|it| it.to_string()),
        _ => None,
    };
    inspect(SERVING, |it| {
        Some(
            it.subject_alternative_name()
                .ok()??
                .value
                .general_names
                .iter()
                .filter_map(name)
                .collect(),
        )
    })
}

pub fn lacks_names(plane: &ControlPlane) -> bool {
    !plane.cert_sans.is_empty()
        && served_names().is_some_and(|names| !names.is_superset(&plane.cert_sans))
}

/// No name is ever taken away. The API server notices the new files by itself.
pub async fn add_names(plane: &ControlPlane, running: &Manifest) -> Result<(), HostError> {
    let Some(names) = served_names().filter(|_| lacks_names(plane)) else { return Ok(()) };
    let scratch = tempfile::tempdir_in(PKI).map_err(FileError::on("write", Path::new(PKI)))?;
    // kubeadm makes only what it does not find.
    for name in ["ca.crt", "ca.key"] {
        durable::link(&scratch.path().join(name), &Path::new(PKI).join(name))?;
    }
    let arguments = [
        format!("--cert-dir={}", scratch.path().display()),
        format!(
            "--apiserver-cert-extra-sans={}",
            Vec::from_iter(&names | &plane.cert_sans).join(",")
        ),
        format!(
            "--apiserver-advertise-address={}",
            running.flag("advertise-address").unwrap_or_default()
        ),
        format!("--service-cidr={}", running.flag("service-cluster-ip-range").unwrap_or_default()),
        format!(
            "--kubernetes-version={}",
            running.release().map(|it| it.to_string()).unwrap_or_default()
        ),
    ];
    let arguments = ["init", "phase", "certs", "apiserver"]
        .into_iter()
        .chain(arguments.iter().map(String::as_str));
    command::run(&arguments.collect::<Vec<_>>(), &[]).await?;
    // The certificate goes last: while it lacks the names, all of this is done again.
    for (name, mode) in [("apiserver.key", PRIVATE), (SERVING, PUBLIC)] {
        let made = scratch.path().join(name);
        durable::write(
            &Path::new(PKI).join(name),
            &fs::read(&made).map_err(FileError::on("read", &made))?,
            mode,
        )?;
    }
    Ok(())
}

/// Only the public key is taken from the request.
pub fn grant(grant: &Grant, server: String) -> Result<KubernetesAccess, HostError> {
    let (ca, key) = (text("ca.crt")?, text("ca.key")?);
    let sign = || {
        let issuer = pki::issuer(&ca, &key)?;
        let mut params = CertificateParams::default();
        params.distinguished_name = rcgen::DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, ADMINS);
        params.distinguished_name.push(DnType::CommonName, &*grant.user);
        let now = std::time::SystemTime::now();
        params.not_before = now.checked_sub(BACKDATING)?.into();
        params.not_after = now.checked_add(Duration::from_secs(grant.life_seconds.into()))?.into();
        params.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ClientAuth];
        let public_key =
            CertificateSigningRequestParams::from_pem(&grant.signing_request).ok()?.public_key;
        Some(params.signed_by(&public_key, &issuer).ok()?.pem())
    };
    let certificate =
        sign().ok_or(HostError::Refused("the cluster's CA cannot sign this request".into()))?;
    Ok(KubernetesAccess { server, ca, certificate })
}
