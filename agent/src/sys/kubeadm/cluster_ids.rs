//! What tells this cluster's objects in a bucket from those of another cluster with the same name and folder.

use std::path::Path;

use drover_proto::durable::{self, PRIVATE};
use drover_spec::Digest;

use super::pki::{self, PKI};
use crate::sys::error::HostError;

/// Each line is `.ID.db.age`.
pub const FILE: &str = "/etc/kubernetes/drover/snapshot-endings";

/// By the cluster's CA, the present one last. Those from before a change of that are remembered.
/// A machine that is in no cluster has none.
pub fn all() -> Result<Vec<String>, HostError> {
    let Some(bundle) = durable::read(&Path::new(PKI).join("ca.crt"))? else {
        return Ok(Vec::new());
    };
    let ids = merged(&durable::read(Path::new(FILE))?.unwrap_or_default(), &bundle);
    let lines: Vec<_> = ids.iter().map(|id| format!(".{id}.db.age")).collect();
    durable::write(Path::new(FILE), lines.join("\n").as_bytes(), PRIVATE)?;
    Ok(ids)
}

/// A bundle's first CA is the one that signs.
fn merged(stored: &str, bundle: &str) -> Vec<String> {
    let earlier = stored.lines().filter_map(|it| Some(it.split('.').nth(1)?.to_owned()));
    let of_bundle = [bundle.to_owned()].into_iter().chain(pki::blocks(bundle).into_iter().rev());
    let mut ids = Vec::new();
    for id in earlier.chain(of_bundle.map(|it| Digest::of(it.as_bytes()).short())) {
        ids.retain(|it| *it != id);
        ids.push(id);
    }
    ids
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_planes_agree_on_the_id_while_only_some_trust_a_second_ca() {
        let [old, new] = ["a", "b"].map(|it| format!("-----BEGIN X-----\n{it}\n-----END X-----\n"));
        let id = |pem: &str| Digest::of(pem.as_bytes()).short();
        assert_eq!(merged(".0123.db.age", &old), ["0123".into(), id(&old)]);
        let ids = merged("", &format!("{old}{new}"));
        assert!(ids.last() == Some(&id(&old)) && ids.contains(&id(&new)));
    }
}
