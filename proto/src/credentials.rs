//! A client's key and certificate, and what a certificate says about its holder.

use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use drover_spec::Digest;
use jiff::Timestamp;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};

use crate::durable::{self, FileError};
use crate::tunnel::Proxy;

/// Certificates start this long before they are issued, as a new machine's clock is often behind.
pub const BACKDATING: Duration = Duration::from_secs(10 * 60);

/// Of a user's certificate, unless the user was added for a set time.
pub const USER_LIFE: Duration = Duration::from_secs(90 * 24 * 3600);

/// Everything needed to call a coordinator. This is `admin.yaml`, and part of the agent's state.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    /// `HOST:PORT`, or several with commas between them.
    pub server: String,
    /// Two certificates while the CA is being rotated.
    pub ca: String,
    pub certificate: String,
    pub key: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy: Option<Proxy>,
}

impl Credentials {
    /// As YAML that only its owner can read.
    pub fn save(&self, path: &Path) -> Result<(), FileError> {
        let text = serde_saphyr::to_string(self)
            .map_err(|error| FileError::on("write", path)(io::Error::other(error)))?;
        durable::write(path, text.as_bytes(), durable::PRIVATE).map(drop)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Admin,
    Operator,
    Planner,
    Viewer,
    Autoscaler,
    Node,
}

impl Role {
    pub fn named(name: &str) -> Option<Role> {
        let all = [
            Role::Admin,
            Role::Operator,
            Role::Planner,
            Role::Viewer,
            Role::Autoscaler,
            Role::Node,
        ];
        all.into_iter().find(|role| role.as_str() == name)
    }

    /// The certificate's organisational unit.
    pub fn as_str(self) -> &'static str {
        match self {
            Role::Admin => "admin",
            Role::Operator => "operator",
            Role::Planner => "planner",
            Role::Viewer => "viewer",
            Role::Autoscaler => "autoscaler",
            Role::Node => "node",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[derive(Clone, Debug)]
pub struct Holder {
    pub name: String,
    pub role: Role,
    /// The digest of the public key. A node's record names it, which is how removal revokes.
    pub key: Digest,
    /// For a user: which grant of that name this is. Revoking ends the grant.
    pub grant: String,
    /// The name of the CA that signed it.
    pub issuer: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

#[derive(Debug, thiserror::Error)]
pub enum CredentialError {
    #[error("the certificate is not one that Drover issued")]
    Unreadable,
    #[error("cannot make or use a private key")]
    Key(#[from] rcgen::Error),
}

impl Holder {
    /// Reads a certificate without checking its signature; the TLS handshake does that.
    pub fn from_der(der: &[u8]) -> Result<Holder, CredentialError> {
        let read = || {
            let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
            let unit = certificate.subject().iter_organizational_unit().next()?.as_str().ok()?;
            Some(Holder {
                name: certificate.subject().iter_common_name().next()?.as_str().ok()?.to_owned(),
                role: Role::named(unit)?,
                key: Digest::of(certificate.public_key().raw),
                grant: certificate
                    .subject()
                    .iter_organization()
                    .find_map(|it| it.as_str().ok())
                    .unwrap_or_default()
                    .to_owned(),
                issuer: certificate.issuer().iter_common_name().next()?.as_str().ok()?.to_owned(),
                not_before: Timestamp::from_second(certificate.validity().not_before.timestamp())
                    .ok()?,
                not_after: Timestamp::from_second(certificate.validity().not_after.timestamp())
                    .ok()?,
            })
        };
        read().ok_or(CredentialError::Unreadable)
    }

    pub fn from_pem(pem: &str) -> Result<Holder, CredentialError> {
        Holder::from_der(&der_of(pem)?)
    }

    pub fn life(&self) -> Duration {
        self.not_after.duration_since(self.not_before).unsigned_abs().saturating_sub(BACKDATING)
    }

    pub fn age(&self) -> Duration {
        Timestamp::now().duration_since(self.not_before).try_into().unwrap_or_default()
    }

    /// At 70% of its life, which leaves time for a coordinator that is down.
    pub fn renew_at(&self) -> Timestamp {
        self.not_after.checked_sub(self.life().mul_f64(0.3)).unwrap_or(self.not_before)
    }
}

pub fn der_of(certificate_pem: &str) -> Result<CertificateDer<'static>, CredentialError> {
    CertificateDer::from_pem_slice(certificate_pem.as_bytes())
        .map_err(|_| CredentialError::Unreadable)
}

pub fn digests_of(bundle_pem: &str) -> Result<Vec<Digest>, CredentialError> {
    let digests = CertificateDer::pem_slice_iter(bundle_pem.as_bytes())
        .map(|der| der.map(|der| Digest::of(&der)));
    digests
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|all| !all.is_empty())
        .ok_or(CredentialError::Unreadable)
}

/// P-256, since handshakes with rcgen's default P-384 are several times slower.
pub fn new_key() -> Result<rcgen::KeyPair, CredentialError> {
    Ok(rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

pub fn signing_request(key_pem: &str) -> Result<String, CredentialError> {
    Ok(rcgen::CertificateParams::default()
        .serialize_request(&rcgen::KeyPair::from_pem(key_pem)?)?
        .pem()?)
}
