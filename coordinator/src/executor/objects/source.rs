//! The text of an add-on's manifest.

use std::time::Duration;

use drover_spec::Digest;
use drover_spec::kubernetes::Manifest;

use crate::error::Error;

pub async fn text_of(manifest: &Manifest, patience: Duration) -> Result<String, Error> {
    let (url, sha256) = match manifest {
        Manifest::Text(text) => return Ok(text.clone()),
        Manifest::Unread(path) => {
            return Err(Error::Invalid(format!("{path} was not sent with the spec")));
        }
        Manifest::Download { url, sha256 } => (url.clone(), *sha256),
    };
    let download = move || {
        let tls = ureq::tls::TlsConfig::builder()
            .root_certs(ureq::tls::RootCerts::PlatformVerifier)
            .build();
        let request =
            ureq::get(&url).config().tls_config(tls).timeout_global(Some(patience)).build();
        let limit = drover_spec::MAX_SPEC_BYTES as u64;
        let bytes = request
            .call()
            .and_then(|mut it| it.body_mut().with_config().limit(limit).read_to_vec());
        let bytes =
            bytes.map_err(|error| Error::Refused(format!("cannot download {url}: {error}")))?;
        match Digest::of(&bytes) {
            found if found == sha256 => Ok(String::from_utf8_lossy(&bytes).into_owned()),
            found => Err(Error::Invalid(format!(
                "{url} has the SHA-256 {found}, and the spec says {sha256}"
            ))),
        }
    };
    tokio::task::spawn_blocking(download).await?
}
