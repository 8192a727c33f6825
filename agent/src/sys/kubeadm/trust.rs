//! Brings this node's bundles, keys and kubeconfigs to a stage of a rotation. It never goes back to an old key.

use std::path::{Path, PathBuf};

use drover_proto::durable::{self, PRIVATE, PUBLIC};
use drover_proto::succession::{decode, encode, is_by_old_ca};
use drover_spec::kubernetes::authority::{Authority, CLUSTER_CA, ETCD_CA, Stage, Succession};
use serde_json::Value;

use super::cluster_ids;
use super::pki::{self, NEW_KEYS, SIGNER};
use crate::sys::error::HostError;

/// Pods, kubelets and etcd's other clients check these, and may know only the old CA.
const BRIDGED: [&str; 3] = ["apiserver.crt", "apiserver-kubelet-client.crt", "etcd/server.crt"];

/// A file with what it should hold, or with nothing if it is to go.
pub struct Write {
    pub path: PathBuf,
    text: Option<String>,
}

pub fn kubeconfigs() -> impl Iterator<Item = PathBuf> {
    let all = durable::children(Path::new("/etc/kubernetes"));
    all.filter(|it| it.is_file() && it.extension().is_some_and(|it| it == "conf"))
}

/// The values of one field, in a kubeconfig's list of clusters or of users, each with what it decodes to.
pub fn embedded(kubeconfig: &str, kind: &str, field: &str) -> Vec<(String, String)> {
    let config: Value = serde_saphyr::from_str(kubeconfig).unwrap_or_default();
    let entries = config[format!("{kind}s")].as_array().into_iter().flatten();
    let data = entries.filter_map(|it| it[kind][field].as_str());
    data.filter_map(|it| Some((it.to_owned(), decode(it)?))).collect()
}

/// What differs from that stage, in the order in which it is to be written.
pub fn lacking(authority: &Authority) -> Result<Vec<Write>, HostError> {
    let mut wanted = Vec::new();
    for (name, pair) in &authority.files {
        let Some(present) = durable::read(&pki::path(name))? else { continue };
        let blocks = bundle(pki::blocks(&present), pair, authority.stage);
        let key = pki::path(pki::key_of(name));
        if key.exists() && blocks.first() == Some(&pair.new) {
            match durable::read(&Path::new(NEW_KEYS).join(authority.id()).join(pki::key_of(name)))?
            {
                Some(text) => wanted.push(Write { path: key.clone(), text: Some(text) }),
                None if pki::blocks(&present).first() == Some(&pair.new) => {}
                None => {
                    return Err(HostError::Refused(format!(
                        "the new key for {name} is not in {NEW_KEYS}; copy that folder from another control plane"
                    )));
                }
            }
        }
        if name == CLUSTER_CA && key.exists() {
            let text = blocks.first().filter(|_| blocks.len() > 1).cloned();
            wanted.push(Write { path: pki::path(SIGNER), text });
        }
        if blocks != pki::blocks(&present) {
            wanted.push(Write { path: pki::path(name), text: Some(blocks.concat()) });
        }
    }
    for name in BRIDGED {
        let text = durable::read(&pki::path(name))?.map(|it| chain(authority, name, &it));
        wanted.push(Write { path: pki::path(name), text });
    }
    let pair = authority.of(CLUSTER_CA);
    for path in kubeconfigs() {
        let mut text = durable::read(&path)?.unwrap_or_default();
        for (data, pem) in embedded(&text, "cluster", "certificate-authority-data") {
            let blocks = bundle(pki::blocks(&pem), &pair, authority.stage);
            if blocks != pki::blocks(&pem) {
                text = text.replace(&data, &encode(&blocks.concat()));
            }
        }
        wanted.push(Write { path, text: Some(text) });
    }
    wanted.retain(|it| durable::read(&it.path).is_ok_and(|present| present != it.text));
    Ok(wanted)
}

pub fn converge(authority: Option<&Authority>) -> Result<(), HostError> {
    let Some(authority) = authority else { return Ok(()) };
    if pki::path("ca.key").exists() {
        // The bucket has snapshots under the old CA's id.
        cluster_ids::all()?;
    }
    for Write { path, text } in lacking(authority)? {
        let is_public = path.extension().is_some_and(|it| it == "crt");
        match text {
            Some(text) => {
                durable::write(&path, text.as_bytes(), if is_public { PUBLIC } else { PRIVATE })?
            }
            None => durable::remove(&path)?,
        };
    }
    Ok(())
}

/// The file `name` as it should be, given that it starts with this certificate.
pub fn chain(authority: &Authority, name: &str, present: &str) -> String {
    let ca = if name.starts_with("etcd/") { ETCD_CA } else { CLUSTER_CA };
    let (pair, bridge) = (authority.of(ca), authority.bridges.get(ca));
    let issuer =
        |pem: &str| drover_proto::succession::inspect(pem, |it| Some(it.issuer().to_string()));
    let is_by_new = issuer(present) == issuer(&pair.new) && !is_by_old_ca(present, &pair);
    let Some(bridge) = bridge.filter(|_| BRIDGED.contains(&name) && is_by_new) else {
        return present.into();
    };
    let mut blocks = pki::blocks(present);
    blocks.retain(|it| it != bridge);
    blocks.extend(authority.is_open().then(|| bridge.clone()));
    blocks.concat()
}

/// The first one signs. What the site has added stays, and a bundle of some other CA is left alone.
fn bundle(
    mut blocks: Vec<String>,
    Succession { old, new }: &Succession,
    stage: Stage,
) -> Vec<String> {
    if !blocks.contains(old) && !blocks.contains(new) {
        return blocks;
    }
    // A coordinator from an older backup must not bring a retired CA back.
    if !blocks.contains(new) {
        blocks.push(new.clone());
    }
    if stage >= Stage::Sign && blocks.first() == Some(old) {
        blocks.retain(|it| it != new);
        blocks.insert(0, new.clone());
    }
    blocks.retain(|it| stage != Stage::Retired || it != old);
    blocks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_keeps_the_sites_own_and_never_signs_with_the_old_key_again() {
        let after = |present: &str, stage| {
            let pair = Succession { old: "o".into(), new: "n".into() };
            bundle(present.chars().map(String::from).collect(), &pair, stage).concat()
        };
        let stages = [Stage::Trust, Stage::Sign, Stage::Reissue, Stage::Retired];
        assert_eq!(stages.map(|it| after("os", it)), ["osn", "nos", "nos", "ns"]);
        assert_eq!(stages.map(|it| after("n", it)), ["n"; 4]);
        assert_eq!(stages.map(|it| after("s", it)), ["s"; 4]);
    }
}
