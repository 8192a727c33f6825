//! The coordinator's own certificate authority.

use std::time::Duration;

use drover_proto::SERVER_NAME;
use drover_proto::credentials::{Role, der_of, new_key};
use drover_spec::Digest;
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName,
    DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use crate::Error;

pub const AUTHORITY_LIFE: Duration = Duration::from_secs(20 * 365 * 24 * 3600);
/// A new machine's clock is often a little behind.
const BACKDATING: Duration = Duration::from_secs(10 * 60);

/// A certificate and its private key, in PEM.
#[derive(Clone, Serialize, Deserialize)]
pub struct Keys {
    pub certificate: String,
    pub key: String,
}

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pub certificate: String,
    pub digest: Digest,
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

impl Authority {
    pub fn generate() -> Result<Keys, Error> {
        let key = new_key()?;
        let mut params = params("Drover CA", AUTHORITY_LIFE);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Keys { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    pub fn load(keys: &Keys, node_life: Duration) -> Result<Authority, Error> {
        Ok(Authority {
            issuer: Issuer::from_ca_cert_pem(&keys.certificate, KeyPair::from_pem(&keys.key)?)?,
            certificate: keys.certificate.clone(),
            digest: Digest::of(&der_of(&keys.certificate)?),
            node_life,
        })
    }

    /// Made at every start and never stored. The chain carries the CA, which is what tokens pin.
    pub fn server(&self) -> Result<Keys, Error> {
        let key = new_key()?;
        let mut params = params(SERVER_NAME, AUTHORITY_LIFE);
        params.subject_alt_names = vec![rcgen::SanType::DnsName(SERVER_NAME.try_into()?)];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = params.signed_by(&key, &self.issuer)?.pem() + &self.certificate;
        Ok(Keys { certificate, key: key.serialize_pem() })
    }

    pub fn user(&self, name: &str, role: Role) -> Result<Keys, Error> {
        let key = new_key()?;
        Ok(Keys {
            certificate: self.client(name, role, &key, AUTHORITY_LIFE)?,
            key: key.serialize_pem(),
        })
    }

    pub fn node(&self, name: &str, key: &RequestedKey) -> Result<String, Error> {
        self.client(name, Role::Node, &key.0, self.node_life)
    }

    fn client(
        &self,
        name: &str,
        role: Role,
        key: &impl PublicKeyData,
        life: Duration,
    ) -> Result<String, Error> {
        let mut params = params(name, life);
        params.distinguished_name.push(DnType::OrganizationalUnitName, role.as_str());
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.serial_number = Some([&[1][..], &random::<15>()?].concat().into());
        Ok(params.signed_by(key, &self.issuer)?.pem())
    }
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
    use drover_proto::credentials::Holder;

    use super::*;

    #[test]
    fn a_signing_request_gives_its_key_and_nothing_else() {
        let authority =
            Authority::load(&Authority::generate().unwrap(), Duration::from_secs(3600)).unwrap();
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
