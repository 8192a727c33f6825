//! The files that a config's `files`, `proxy` and `registries` come to. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use drover_proto::durable::{PRIVATE, PUBLIC};
use drover_spec::host::{Content, Proxy, Registry};
use drover_spec::{HostSetting, NodeConfig};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use serde_json::{Map, json};

use crate::linux::MARK;
use crate::linux::systemd::syntax::assignment;

pub const REGISTRIES: &str = "/etc/containerd/certs.d";
/// Apart from the drop-in, since any user can read a unit's `Environment=`.
pub const PROXY_ENVIRONMENT: &str = "/etc/drover/proxy.env";
const PROXY_DROP_IN: &str = "/etc/systemd/system/containerd.service.d/drover-proxy.conf";
/// The kubelet reads it, and hands the login to containerd with each pull.
pub const PULL_CREDENTIALS: &str = "/var/lib/kubelet/config.json";
const NEVER_PROXIED: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// Content and mode, by path.
pub type Files = BTreeMap<PathBuf, (Vec<u8>, u32)>;
type ReadSecret<E> = fn(&NodeConfig, &str) -> Result<Vec<u8>, E>;

pub fn paths(config: &NodeConfig) -> BTreeSet<PathBuf> {
    let Ok(files) = files::<Infallible>(config, |_, _| Ok(Vec::new()));
    files.into_keys().collect()
}

pub fn files<E>(config: &NodeConfig, secret: ReadSecret<E>) -> Result<Files, E> {
    let (mut files, mut logins) = (Files::new(), Map::new());
    let mut add =
        |path: &Path, content: Vec<u8>, mode| drop(files.insert(path.to_owned(), (content, mode)));
    for setting in &config.host {
        match setting {
            HostSetting::File { path, content: Content::Text(text), mode } => {
                add(path.as_ref(), text.clone().into(), *mode)
            }
            HostSetting::File { path, content: Content::Secret(name), mode } => {
                add(path.as_ref(), secret(config, name)?, *mode)
            }
            HostSetting::Proxy(_) => {
                let variables = proxy_variables(config, secret)?;
                let lines: String =
                    variables.iter().map(|(name, value)| assignment(name, value)).collect();
                add(PROXY_ENVIRONMENT.as_ref(), format!("{MARK}\n{lines}").into(), PRIVATE);
                let drop_in = format!("{MARK}\n[Service]\nEnvironmentFile=-{PROXY_ENVIRONMENT}\n");
                add(PROXY_DROP_IN.as_ref(), drop_in.into(), PUBLIC);
            }
            HostSetting::Registry(registry) => {
                let folder = Path::new(REGISTRIES).join(&registry.host);
                if registry.ca.is_some() || !registry.mirrors.is_empty() {
                    add(&folder.join("hosts.toml"), hosts_toml(registry).into(), PUBLIC);
                }
                registry
                    .ca
                    .iter()
                    .for_each(|pem| add(&folder.join("ca.crt"), pem.clone().into(), PUBLIC));
                if let Some(name) = &registry.credentials {
                    let auth = BASE64_STANDARD.encode(secret(config, name)?.trim_ascii_end());
                    // The kubelet knows Docker Hub only by its old name.
                    let host = if registry.host == "docker.io" {
                        "index.docker.io"
                    } else {
                        &registry.host
                    };
                    logins.insert(host.to_owned(), json!({"auth": auth}));
                }
            }
            _ => {}
        }
    }
    if !logins.is_empty() {
        add(PULL_CREDENTIALS.as_ref(), json!({"auths": logins}).to_string().into(), PRIVATE);
    }
    Ok(files)
}

/// The spec lets no quote or backslash into a URL. With no `server`, the registry itself is the last resort.
fn hosts_toml(registry: &Registry) -> String {
    let ca = if registry.ca.is_some() { "ca = \"ca.crt\"\n" } else { "" };
    let mirror = |url| format!("\n[host.\"{url}\"]\ncapabilities = [\"pull\", \"resolve\"]\n{ca}");
    let mirrors: String = registry.mirrors.iter().map(mirror).collect();
    // containerd 1.6 rejects a file with no `host` table.
    format!("{MARK}\n{ca}{}", if mirrors.is_empty() { "\n[host]\n" } else { &mirrors })
}

/// In both spellings: curl and apt read only the one, and other programs only the other.
pub fn proxy_variables<E>(
    config: &NodeConfig,
    secret: ReadSecret<E>,
) -> Result<Vec<(String, String)>, E> {
    let proxy = config
        .host
        .iter()
        .find_map(|it| if let HostSetting::Proxy(it) = it { Some(it) } else { None });
    let Some(Proxy { url, no_proxy, credentials }) = proxy else { return Ok(Vec::new()) };
    let mut url = url.clone();
    if let Some(name) = credentials {
        let login = secret(config, name)?;
        let parts = login.trim_ascii_end().splitn(2, |byte| *byte == b':');
        let parts: Vec<_> =
            parts.map(|part| percent_encode(part, NON_ALPHANUMERIC).to_string()).collect();
        url = url.replacen("://", &format!("://{}@", parts.join(":")), 1);
    }
    let direct: Vec<_> =
        NEVER_PROXIED.into_iter().chain(no_proxy.iter().map(String::as_str)).collect();
    let variables =
        [("http_proxy", url.clone()), ("https_proxy", url), ("no_proxy", direct.join(","))];
    let both = |(name, value): (&str, String)| {
        [(name.to_uppercase(), value.clone()), (name.into(), value)]
    };
    Ok(variables.into_iter().flat_map(both).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_stays_one_piece_of_the_url_and_out_of_the_unit() {
        let proxy = Proxy {
            url: "http://proxy:3128".into(),
            no_proxy: Vec::new(),
            credentials: Some("a".into()),
        };
        let config = NodeConfig { host: vec![HostSetting::Proxy(proxy)], ..NodeConfig::default() };
        let Ok(files) = files::<Infallible>(&config, |_, _| Ok(b"me:p@ss:\"$x\nY=1\r\n".to_vec()));
        let (environment, mode) = &files[Path::new(PROXY_ENVIRONMENT)];
        let line = "\nHTTPS_PROXY=\"http://me:p%40ss%3A%22%24x%0AY%3D1@proxy:3128\"\n";
        assert!(String::from_utf8_lossy(environment).contains(line) && *mode == PRIVATE);
        assert!(!String::from_utf8_lossy(&files[Path::new(PROXY_DROP_IN)].0).contains("me:"));
    }
}
