//! Whether this machine has joined its cluster, or is in the middle of that.

use std::fs;
use std::path::Path;

use drover_proto::durable::{self, PRIVATE};

use super::error::HostError;

pub const CREDENTIALS: &str = "/etc/kubernetes/kubelet.conf";
/// The kubelet writes [`CREDENTIALS`] before it has asked for this.
const CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
const JOINING: &str = "/var/lib/drover-agent/joining";
/// A machine that has this and no credentials was reset by someone who wanted it out.
pub const HAS_JOINED: &str = "/var/lib/drover-agent/has-joined";
pub const AS_CONTROL_PLANE: &[u8] = b"control-plane";
pub const AS_WORKER: &[u8] = b"";

/// A kubelet that has only a bootstrap token has not joined yet.
pub fn is_under_way() -> bool {
    Path::new(JOINING).exists() && !has_joined()
}

/// A worker's try has never looked at etcd's folder.
pub fn is_under_way_as_control_plane() -> bool {
    fs::read(JOINING).is_ok_and(|kind| kind == AS_CONTROL_PLANE)
}

pub fn has_joined() -> bool {
    let exists = |path| Path::new(path).exists();
    exists(CREDENTIALS)
        && match fs::read(JOINING) {
            // A control plane has much left to do once its kubelet has joined.
            Ok(kind) => kind != AS_CONTROL_PLANE && exists(CERTIFICATE),
            Err(_) => true,
        }
}

pub fn note_having_joined() -> Result<(), HostError> {
    if has_joined() {
        durable::write(Path::new(HAS_JOINED), b"", PRIVATE)?;
    }
    Ok(())
}

pub fn forget_having_joined() -> Result<(), HostError> {
    Ok(durable::remove(Path::new(HAS_JOINED)).map(drop)?)
}

pub fn begin(kind: &[u8]) -> Result<(), HostError> {
    Ok(durable::write(Path::new(JOINING), kind, PRIVATE).map(drop)?)
}

pub fn end() -> Result<(), HostError> {
    durable::remove(Path::new(JOINING))?;
    note_having_joined()
}
