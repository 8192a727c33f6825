//! What differs between a config and the control plane that runs.

use drover_spec::NodeConfig;
use drover_spec::kubernetes::Component;

use super::{certificates, vip};
use crate::sys::error::HostError;
use crate::sys::kubeadm::manifest::{FOLDER, Manifest, api_server, has_components};
use crate::sys::kubeadm::overlay::Overlay;

/// The manifests that `config` asks for and that are not there.
pub fn outdated(config: &NodeConfig) -> Result<Vec<(Component, Manifest)>, HostError> {
    let mut found = Vec::new();
    if has_components(config)? {
        for component in Component::ALL {
            let Some(present) = Manifest::read(FOLDER, component)? else { continue };
            let wanted = Overlay::wanted(config, component, Some(&present.base()));
            found.extend((!present.has(&wanted)).then(|| (component, present.with(&wanted))));
        }
    }
    Ok(found)
}

/// What would be started anew for `config`.
pub fn restarts(config: &NodeConfig) -> Result<Vec<&'static str>, HostError> {
    let Some(plane) = config.control_plane() else { return Ok(Vec::new()) };
    let mut names: Vec<_> = outdated(config)?.iter().map(|(it, _)| it.name()).collect();
    if api_server()?.is_some() {
        names.extend(certificates::lacks_names(plane).then_some("the API server's certificate"));
        names.extend(vip::differs(config).then_some("the virtual address"));
    }
    Ok(names)
}

/// As after a `kubeadm upgrade` by hand, which writes the manifests without the overlay.
pub fn has_drifted(confirmed: &NodeConfig) -> bool {
    restarts(confirmed).is_ok_and(|names| !names.is_empty())
}
