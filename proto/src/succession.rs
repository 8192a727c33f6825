//! Tells what an old CA or token key of the cluster has signed from what its successor has.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use drover_spec::Digest;
use drover_spec::kubernetes::authority::Succession;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::ParsedExtension;

use crate::credentials::der_of;

/// Of the first certificate in `pem`.
pub fn inspect<T>(pem: &str, look: impl FnOnce(&X509Certificate) -> Option<T>) -> Option<T> {
    look(&x509_parser::parse_x509_certificate(&der_of(pem).ok()?).ok()?.1)
}

pub fn key_id(authority: &X509Certificate) -> Option<Vec<u8>> {
    authority.extensions().iter().find_map(|it| match it.parsed_extension() {
        ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0.to_vec()),
        _ => None,
    })
}

fn issuers_key_id(leaf: &X509Certificate) -> Option<Vec<u8>> {
    leaf.extensions().iter().find_map(|it| match it.parsed_extension() {
        ParsedExtension::AuthorityKeyIdentifier(id) => Some(id.key_identifier.as_ref()?.0.to_vec()),
        _ => None,
    })
}

/// The two may have the same name, and the old one no key identifier.
pub fn is_by_old_ca(certificate: &str, Succession { old, new }: &Succession) -> bool {
    let old_name = inspect(old, |it| Some(it.subject().to_string()));
    inspect(certificate, |it| Some((it.issuer().to_string(), issuers_key_id(it))))
        .is_some_and(|(name, id)| Some(name) == old_name && id != inspect(new, key_id))
}

/// Kubernetes names a token's key by the SHA-256 of its public half. Very old tokens name none.
pub fn is_by_old_key(token: &[u8], keys: &Succession) -> bool {
    let body: String = keys.new.lines().filter(|it| !it.starts_with("-----")).collect();
    let of_new = Digest::of(&BASE64_STANDARD.decode(body).unwrap_or_default()).to_string();
    let named = || {
        let header = BASE64_URL_SAFE_NO_PAD.decode(token.split(|it| *it == b'.').next()?).ok()?;
        let header: serde_json::Value = serde_json::from_slice(&header).ok()?;
        Some(hex::encode(BASE64_URL_SAFE_NO_PAD.decode(header["kid"].as_str()?).ok()?))
    };
    named() != Some(of_new)
}

/// As a kubeconfig holds it.
pub fn encode(pem: &str) -> String {
    BASE64_STANDARD.encode(pem)
}

pub fn decode(data: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(data).ok()?).ok()
}
