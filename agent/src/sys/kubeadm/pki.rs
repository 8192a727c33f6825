//! Reads the cluster's certificates on this node, and signs with its CA.

use std::path::{Path, PathBuf};

use drover_proto::{durable, succession};
use rcgen::{Issuer, SignatureAlgorithm};
use rustls::SignatureScheme;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use x509_parser::certificate::X509Certificate;

use crate::sys::error::HostError;

pub const PKI: &str = "/etc/kubernetes/pki";
/// What all control planes have in common.
pub const SHARED: [&str; 8] = [
    "ca.crt",
    "ca.key",
    "front-proxy-ca.crt",
    "front-proxy-ca.key",
    "etcd/ca.crt",
    "etcd/ca.key",
    "sa.pub",
    "sa.key",
];

/// The certificates that kubeadm makes for each control plane, each with its CA.
pub const LEAVES: [(&str, &str); 7] = [
    ("apiserver.crt", "ca.crt"),
    ("apiserver-kubelet-client.crt", "ca.crt"),
    ("apiserver-etcd-client.crt", "etcd/ca.crt"),
    ("front-proxy-client.crt", "front-proxy-ca.crt"),
    ("etcd/server.crt", "etcd/ca.crt"),
    ("etcd/peer.crt", "etcd/ca.crt"),
    ("etcd/healthcheck-client.crt", "etcd/ca.crt"),
];
/// The controller manager signs with no bundle, so this has the first CA of `ca.crt` while that is one.
pub const SIGNER: &str = "drover-signer.crt";
/// Below it, by a rotation's id, are the new keys until they are in use.
pub const NEW_KEYS: &str = "/etc/kubernetes/drover/authority";

pub fn path(name: impl AsRef<Path>) -> PathBuf {
    Path::new(PKI).join(name)
}

/// The name of the private key that goes with a certificate or a public key.
pub fn key_of(name: &str) -> PathBuf {
    Path::new(name).with_extension("key")
}

pub fn files_below(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    entries.filter(|it| it.file_type().is_file()).map(walkdir::DirEntry::into_path)
}

pub fn text(name: &str) -> Result<String, HostError> {
    durable::read(&path(name))?.ok_or(HostError::Refused(format!("there is no {PKI}/{name}")))
}

/// Of the first certificate in that file.
pub fn inspect<T>(name: &str, look: impl FnOnce(&X509Certificate) -> Option<T>) -> Option<T> {
    succession::inspect(&text(name).ok()?, look)
}

/// Each as Go writes it, whatever stands between them.
pub fn blocks(pem: &str) -> Vec<String> {
    let mut all = Vec::new();
    let mut open = None;
    for line in pem.lines().map(str::trim) {
        if line.starts_with("-----BEGIN ") {
            open = Some(String::new());
        }
        if let Some(block) = &mut open {
            block.extend([line, "\n"]);
        }
        if line.starts_with("-----END ") {
            all.extend(open.take());
        }
    }
    all
}

pub fn issuer(certificate: &str, key: &str) -> Option<Issuer<'static, CaKey>> {
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok()?;
    let signer = rustls::crypto::ring::sign::any_supported_type(&key).ok()?.choose_scheme(&[
        SignatureScheme::RSA_PKCS1_SHA256,
        SignatureScheme::ECDSA_NISTP256_SHA256,
        SignatureScheme::ECDSA_NISTP384_SHA384,
    ])?;
    Issuer::from_ca_cert_pem(certificate, CaKey(signer)).ok()
}

/// rcgen reads only PKCS #8, and kubeadm writes its keys in the older forms.
pub struct CaKey(Box<dyn rustls::sign::Signer>);

impl rcgen::PublicKeyData for CaKey {
    /// It would only identify a CA that has no key identifier of its own.
    fn der_bytes(&self) -> &[u8] {
        &[]
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        match self.0.scheme() {
            SignatureScheme::ECDSA_NISTP256_SHA256 => &rcgen::PKCS_ECDSA_P256_SHA256,
            SignatureScheme::ECDSA_NISTP384_SHA384 => &rcgen::PKCS_ECDSA_P384_SHA384,
            _ => &rcgen::PKCS_RSA_SHA256,
        }
    }
}

impl rcgen::SigningKey for CaKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.0.sign(message).map_err(|_| rcgen::Error::RemoteKeyError)
    }
}
