//! The admin's credentials in the data folder.

use std::path::Path;
use std::time::Duration;

use drover_proto::credentials::{self, Credentials, Holder, USER_LIFE};
use drover_proto::durable;

use super::pki::{ADMIN, Authority, RequestedKey};
use crate::error::Error;

/// Sooner than a command that uses the file would renew it.
const ADMIN_FILE_LIFE: Duration = Duration::from_secs(6 * 24 * 3600);

/// Keeps the key that is there for as long as it is good.
pub fn write_admin_file(path: &Path, authority: &Authority, server: &str) -> Result<(), Error> {
    let is_good = |holder: Holder| {
        let is_fresh = holder.age() < ADMIN_FILE_LIFE && holder.life() <= USER_LIFE * 2;
        is_fresh
            && holder.issuer == authority.trust.current.name
            && authority.trust.check(&holder).is_ok()
    };
    let present =
        durable::read(path)?.and_then(|text| serde_saphyr::from_str::<Credentials>(&text).ok());
    let (certificate, key) =
        match present.filter(|present| Holder::from_pem(&present.certificate).is_ok_and(is_good)) {
            Some(present) => (present.certificate, present.key),
            None => {
                let key = credentials::new_key()?.serialize_pem();
                (
                    authority.user(
                        ADMIN,
                        &RequestedKey::from_request(&credentials::signing_request(&key)?)?,
                    )?,
                    key,
                )
            }
        };
    let server = server.to_owned();
    let ca = authority.bundle.clone();
    Ok(Credentials { server, ca, certificate, key, proxy: None }.save(path)?)
}
