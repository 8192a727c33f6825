//! What else on the machine keeps the proxy, a registry or containerd's config from being in force.

use std::path::Path;

use drover_proto::v1::Rival;
use drover_spec::host::{CONTAINERD_CONFIG, File, REGISTRIES, Registry};
use drover_spec::{HostSetting, NodeConfig};

use crate::sys::error::HostError;
use crate::sys::host_files;
use crate::sys::names::MARK;
use crate::sys::preview::Preview;
use crate::sys::reading::value;
use crate::sys::runtime::containerd::Containerd;

/// `preview` is what the change is about to write. Without one, what runs now is looked at too.
pub async fn find(
    config: &NodeConfig,
    containerd: Option<&Containerd>,
    preview: Option<&Preview>,
) -> Result<Vec<Rival>, HostError> {
    let mut rivals = Vec::new();
    for setting in &config.host {
        let found = match (setting, containerd) {
            (HostSetting::Proxy(_), Some(containerd)) => proxy(config, containerd, preview),
            (HostSetting::Registry(it), Some(containerd)) if !it.files().is_empty() => {
                let why = registry(it, containerd, preview.unwrap_or(&Preview::default())).await?;
                why.map(|why| (Some("(not read)".into()), why))
            }
            (HostSetting::Registry(it), _) if it.files().is_empty() => {
                foreign_mirrors(it, config).map(|why| (None, why))
            }
            (HostSetting::File(File { path, .. }), Some(containerd))
                if path.starts_with("/etc/containerd/") =>
            {
                let why =
                    containerd.overrider(path.as_ref(), preview.unwrap_or(&Preview::default()));
                why.map(|why| (None, why))
            }
            _ => None,
        };
        rivals.extend(found.map(|(value, why)| Rival { setting: setting.name(), value, why }));
    }
    Ok(rivals)
}

async fn registry(
    registry: &Registry,
    containerd: &Containerd,
    preview: &Preview,
) -> Result<Option<String>, HostError> {
    if !containerd.settings_with(preview).await?.reads_registries() {
        return Ok(Some(format!(
            "containerd does not read {REGISTRIES}; set the CRI registry's config_path = \"{REGISTRIES}\" in \
             {CONTAINERD_CONFIG}, which `files` can do"
        )));
    }
    // containerd looks for this spelling of a host with a port first.
    let first =
        registry.host.rsplit_once(':').map(|(host, port)| format!("{REGISTRIES}/{host}_{port}_"));
    Ok(first
        .filter(|it| Path::new(it).exists())
        .map(|it| format!("containerd reads {it} instead; remove that")))
}

/// containerd would show the login to each mirror that the node has of its own.
fn foreign_mirrors(registry: &Registry, config: &NodeConfig) -> Option<String> {
    registry.credentials.as_ref()?;
    let is_for_all = |it: &HostSetting| matches!(it, HostSetting::Registry(it) if it.host == "_default" && !it.usable_mirrors().is_empty());
    if config.host.iter().any(is_for_all) {
        return Some(format!(
            "the login for {} would also go to the mirrors of `_default`; name the registries that those are for",
            registry.host
        ));
    }
    let files =
        [&*registry.host, "_default"].map(|it| Path::new(REGISTRIES).join(it).join("hosts.toml"));
    let file = files.into_iter().find(|it| it.exists())?;
    let text = value(&file);
    let has_mirrors =
        !text.starts_with(MARK) && text.lines().any(|it| it.trim().starts_with("[host."));
    has_mirrors.then(|| {
        format!(
            "the login for {} would also go to the mirrors in {}; remove them",
            registry.host,
            file.display()
        )
    })
}

/// Of a unit's environment files, the last one wins.
fn proxy(
    config: &NodeConfig,
    containerd: &Containerd,
    preview: Option<&Preview>,
) -> Option<(Option<String>, String)> {
    let unit = &containerd.unit;
    let names_proxy = |path: &Path| value(path).to_lowercase().contains("_proxy=");
    let ours = Path::new(host_files::PROXY_DROP_IN).file_name();
    let drop_ins =
        unit.files.iter().skip(1).filter(|it| it.file_name() > ours).map(value).collect::<String>();
    let mut later =
        unit.environment_files.iter().filter(|it| drop_ins.contains(&*it.to_string_lossy()));
    let rival = later.find(|it| names_proxy(it));
    let is_running = preview.is_none() && unit.main_pid != 0;
    let real = is_running.then(|| containerd.running_proxy().unwrap_or("(not set)".into()));
    let real = real.filter(|real| Some(real) != config.proxy().map(|it| &it.url));
    let why = match rival {
        Some(file) => format!(
            "it is overridden by {}, from a drop-in of containerd that sorts last; remove that",
            file.display()
        ),
        None if real.is_some() => "containerd was started with another proxy; restart it".into(),
        None => return None,
    };
    Some((real, why))
}
