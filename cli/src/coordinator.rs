//! `serve`.

use std::process::ExitCode;

use drover_coordinator::BootOptions;
use drover_coordinator::store::EtcdOptions;

use crate::args::{Serve, StoreOptions};
use crate::failure::{Failure, Outcome};

impl StoreOptions {
    pub fn etcd(&self) -> Option<EtcdOptions> {
        (!self.etcd.is_empty()).then(|| EtcdOptions {
            urls: self.etcd.clone(),
            prefix: self.etcd_prefix.clone(),
            ca: self.etcd_ca.clone(),
            identity: self.etcd_cert.clone().zip(self.etcd_key.clone()),
            compaction: self.etcd_compaction,
        })
    }
}

pub async fn serve(
    Serve {
        store,
        advertise,
        listen,
        kubeconfig,
        node_certificate_life,
        boot_listen,
        boot_dir,
        agent_dir,
        drivers,
        metrics_listen,
    }: Serve,
) -> Outcome {
    drover_proto::logging::init();
    #[cfg(target_env = "gnu")]
    map_write_buffers_afresh();
    let (etcd, data_dir) = (store.etcd(), store.data_dir);
    drover_coordinator::serve(drover_coordinator::Options {
        data_dir,
        listen,
        advertise,
        kubeconfig,
        etcd,
        node_certificate_life,
        boot: BootOptions { listen: boot_listen, images: boot_dir, agents: agent_dir },
        drivers,
        metrics_listen,
    })
    .await
    .map_err(failure)?;
    Ok(ExitCode::SUCCESS)
}

/// Every HTTP/2 connection has a write buffer of 16 KiB, of which an agent's uses the first page.
/// Mapped afresh, the rest is never resident; carved from used heap, all of it is.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code, reason = "mallopt has no safe wrapper")]
fn map_write_buffers_afresh() {
    // SAFETY: it takes two integers, and sets a threshold under the allocator's own lock.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 16 * 1024) };
}

pub fn failure(error: drover_coordinator::Error) -> Failure {
    use drover_coordinator::Error::{Invalid, Kubeconfig};
    match error {
        Invalid(_) | Kubeconfig(_) => Failure::BadInput(drover_proto::text::error_chain(&error)),
        _ => Failure::Failed(drover_proto::text::error_chain(&error)),
    }
}
