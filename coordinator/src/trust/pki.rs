//! The coordinator's own certificate authority, and whom it trusts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use drover_engine::Time;
use drover_proto::channel::crypto_provider;
use drover_proto::credentials::{BACKDATING, Holder, Role, USER_LIFE, der_of, digests_of, new_key};
use drover_proto::{SERVER_NAME, now};
use drover_spec::Digest;
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName,
    DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use ring::rand::{SecureRandom, SystemRandom};
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use crate::error::Error;

/// The user whose credentials every coordinator keeps in its data folder.
pub const ADMIN: &str = "admin";
const AUTHORITY_LIFE: Duration = Duration::from_secs(20 * 365 * 24 * 3600);

/// Stored as one entry, so that a standby can read it whole.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Trust {
    /// Issues every new certificate.
    pub current: Ca,
    /// During a rotation. The coordinator still presents a certificate from it, as all clients know it.
    pub retiring: Option<Ca>,
    pub users: BTreeMap<String, User>,
    /// An earlier release gave users certificates for 20 years. They work until then, to be renewed.
    #[serde(default)]
    pub long_lived_until: Option<Time>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Ca {
    pub name: String,
    pub certificate: String,
    /// In PEM, or sealed by the vault.
    pub key: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub role: Role,
    /// Is in the user's certificates. Adding the name again makes a new one, so old ones stay revoked.
    pub grant: String,
    pub added: Time,
    /// The CA of the user's newest certificate.
    pub issuer: String,
    /// No certificate of the user's lasts longer.
    #[serde(default)]
    pub expires: Option<Time>,
    /// By a restore, since the user may have been revoked after the backup.
    #[serde(default)]
    pub suspended: bool,
    /// An operator's.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub pools: BTreeSet<String>,
}

impl User {
    pub fn is_active(&self) -> bool {
        !self.suspended && self.expires.is_none_or(|it| now() < it)
    }
}

/// [`Trust`], ready for use.
pub struct Authority {
    pub trust: Trust,
    issuer: Issuer<'static, KeyPair>,
    /// The CAs that clients should trust, in PEM and as digests; the current one is first.
    pub bundle: String,
    pub digests: Vec<Digest>,
    /// The CA of the server's certificate, which tokens pin.
    pub presented: Digest,
    pub tls: Arc<ServerConfig>,
    pub node_life: Duration,
}

/// All that is taken from a signing request.
pub struct RequestedKey(rcgen::PublicKey);

impl RequestedKey {
    pub fn from_request(pem: &str) -> Result<RequestedKey, Error> {
        let request = CertificateSigningRequestParams::from_pem(pem);
        Ok(RequestedKey(
            request
                .map_err(|error| Error::Invalid(format!("bad signing request: {error}")))?
                .public_key,
        ))
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&self.0.subject_public_key_info())
    }
}

impl Ca {
    pub fn generate() -> Result<Ca, Error> {
        let key = new_key()?;
        let name = format!("Drover CA {}", hex::encode(random::<8>()?));
        let mut params = params(&name, AUTHORITY_LIFE);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Ca { name, certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    fn issuer(&self) -> Result<Issuer<'static, KeyPair>, Error> {
        Ok(Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?)
    }
}

impl Trust {
    pub fn generate() -> Result<Trust, Error> {
        let mut trust = Trust {
            current: Ca::generate()?,
            retiring: None,
            users: BTreeMap::new(),
            long_lived_until: Some(now()),
        };
        trust.grant(ADMIN, Role::Admin, None)?;
        Ok(trust)
    }

    pub fn grant(&mut self, name: &str, role: Role, expires: Option<Time>) -> Result<(), Error> {
        let user = User {
            role,
            grant: hex::encode(random::<8>()?),
            added: now(),
            issuer: self.current.name.clone(),
            expires,
            suspended: false,
            pools: BTreeSet::new(),
        };
        self.users.insert(name.to_owned(), user);
        Ok(())
    }

    fn cas(&self) -> impl Iterator<Item = &Ca> {
        [&self.current].into_iter().chain(&self.retiring)
    }

    pub fn cas_mut(&mut self) -> impl Iterator<Item = &mut Ca> {
        [&mut self.current].into_iter().chain(&mut self.retiring)
    }

    pub fn has_ca(&self, name: &str) -> bool {
        self.cas().any(|ca| ca.name == name)
    }

    /// A connection outlives its handshake, so this is asked on every call and while a stream lasts.
    /// Whether a node is revoked is for its record to say.
    pub fn check(&self, holder: &Holder) -> Result<(), String> {
        let Holder { name, not_after, .. } = holder;
        if *not_after < jiff::Timestamp::now() {
            return Err(format!("the client certificate expired on {not_after}"));
        } else if !self.has_ca(&holder.issuer) {
            return Err("the client certificate is from a CA that has been retired".into());
        } else if holder.role == Role::Node {
            return Ok(());
        }
        let user =
            self.users.get(name).filter(|it| it.grant == holder.grant && it.role == holder.role);
        let is_overlong =
            holder.life() > USER_LIFE * 2 && self.long_lived_until.is_some_and(|it| it < now());
        match user {
            None => Err(format!(
                "the credentials of {name} have been revoked; ask an admin for new ones, or after a restore use the new admin.yaml"
            )),
            Some(user) if user.suspended => Err(format!(
                "the coordinator was restored from a backup; an admin lets you back in with `drover user allow {name}`"
            )),
            Some(user) if user.expires.is_none() && is_overlong => Err(
                "the client certificate was not renewed within 90 days; ask an admin for a new one"
                    .into(),
            ),
            Some(_) => Ok(()),
        }
    }
}

impl Authority {
    pub fn load(trust: Trust, node_life: Duration) -> Result<Arc<Authority>, Error> {
        let presented = trust.retiring.as_ref().unwrap_or(&trust.current);
        let bundle: String = trust.cas().map(|ca| ca.certificate.as_str()).collect();
        Ok(Arc::new(Authority {
            issuer: trust.current.issuer()?,
            digests: digests_of(&bundle)?,
            bundle,
            presented: Digest::of(&der_of(&presented.certificate)?),
            tls: Arc::new(server_config(&trust, presented)?),
            node_life,
            trust,
        }))
    }

    pub fn user(&self, name: &str, key: &RequestedKey) -> Result<String, Error> {
        let user = self
            .trust
            .users
            .get(name)
            .ok_or_else(|| Error::Denied(format!("there is no user {name}")))?;
        let mut params = params(name, user.expires.map_or(USER_LIFE, |it| it.since(now())));
        params.distinguished_name.push(DnType::OrganizationName, user.grant.as_str());
        self.client(params, user.role, key)
    }

    /// A node's certificate that ends before this should have been renewed, with three tenths to go.
    pub fn overdue(&self) -> drover_engine::Time {
        drover_proto::now() + self.node_life / 5
    }

    pub fn node(&self, name: &str, key: &RequestedKey) -> Result<String, Error> {
        self.client(params(name, self.node_life), Role::Node, key)
    }

    fn client(
        &self,
        mut params: CertificateParams,
        role: Role,
        key: &RequestedKey,
    ) -> Result<String, Error> {
        params.distinguished_name.push(DnType::OrganizationalUnitName, role.as_str());
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.serial_number = Some([&[1][..], &random::<15>()?].concat().into());
        Ok(params.signed_by(&key.0, &self.issuer)?.pem())
    }
}

/// The server's key is made anew each time and never stored. Its chain carries the CA, for pins.
fn server_config(trust: &Trust, presented: &Ca) -> Result<ServerConfig, Error> {
    let unusable = |error: &dyn std::error::Error| Error::Tls(error.to_string());
    let key = new_key()?;
    let mut params = params(SERVER_NAME, AUTHORITY_LIFE);
    params.subject_alt_names = vec![rcgen::SanType::DnsName(SERVER_NAME.try_into()?)];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let chain = vec![
        params.signed_by(&key, &presented.issuer()?)?.der().clone(),
        der_of(&presented.certificate)?,
    ];
    let mut roots = RootCertStore::empty();
    for ca in trust.cas() {
        roots.add(der_of(&ca.certificate)?).map_err(|error| unusable(&error))?;
    }
    let provider = Arc::new(crypto_provider());
    // For enrollment. The guard refuses every other call that comes without a certificate.
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
        .allow_unauthenticated();
    let mut config = (ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13]))
    .map_err(|error| unusable(&error))?
    .with_client_cert_verifier(clients.build().map_err(|error| unusable(&error))?)
    .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()))
    .map_err(|error| unusable(&error))?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    // A resumed session would skip the check of the client's certificate.
    config.send_tls13_tickets = 0;
    Ok(config)
}

fn params(name: &str, life: Duration) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = OffsetDateTime::now_utc() - BACKDATING;
    params.not_after = OffsetDateTime::now_utc() + life.min(AUTHORITY_LIFE);
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params
}

pub fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| Error::Random)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signing_request_gives_its_key_and_nothing_else() {
        let authority =
            Authority::load(Trust::generate().unwrap(), Duration::from_secs(3600)).unwrap();
        let mut greedy = CertificateParams::new([SERVER_NAME.to_owned()]).unwrap();
        greedy.distinguished_name.push(DnType::OrganizationalUnitName, "admin");
        let request = greedy.serialize_request(&new_key().unwrap()).unwrap().pem().unwrap();
        let key = RequestedKey::from_request(&request).unwrap();

        let certificate = authority.node("w1", &key).unwrap();
        let holder = Holder::from_pem(&certificate).unwrap();
        assert_eq!(
            (holder.name.as_str(), holder.role, holder.key),
            ("w1", Role::Node, key.digest())
        );
        assert_eq!(holder.not_after.duration_since(holder.not_before).as_mins(), 70);
        let der = der_of(&certificate).unwrap();
        assert!(!der.windows(SERVER_NAME.len()).any(|window| window == SERVER_NAME.as_bytes()));
    }
}
