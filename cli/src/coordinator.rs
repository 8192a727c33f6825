//! `serve`, `backup` and `restore`.

use std::path::Path;
use std::process::ExitCode;

use drover_coordinator::BootOptions;
use drover_coordinator::backup::Backup;
use drover_coordinator::store::EtcdOptions;
use drover_proto::{durable, v1};

use crate::args::{Global, Serve, StoreOptions};
use crate::client;
use crate::failure::{Failure, Outcome};
use crate::output::print_done;

impl StoreOptions {
    fn etcd(&self) -> Option<EtcdOptions> {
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
        metrics_listen,
    })
    .await?;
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

pub async fn backup(global: &Global, path: &Path) -> Outcome {
    if path.metadata().is_ok_and(|present| !present.is_file()) {
        return Err(Failure::BadInput(format!("{} is not a file", path.display())));
    }
    let mut chunks = client::connect(global).await?.backup(v1::Query {}).await?.into_inner();
    let mut file = Vec::new();
    while let Some(chunk) = chunks.message().await? {
        file.extend(chunk.bytes);
    }
    // An older backup at this path is replaced only by one that is whole.
    let key_file = Backup::read(&file)?.key_file();
    durable::write(path, &file, durable::PRIVATE)?;
    let needs = key_file.map_or("is all that a restore needs".into(), |name| {
        format!("lacks only {name} from the data folder, which you must keep apart from it")
    });
    let message =
        format!("Wrote {}. It holds the CA's key and {needs}; keep it secret.", path.display());
    print_done(global, v1::Done { message })
}

pub async fn restore(global: &Global, path: &Path, store: StoreOptions) -> Outcome {
    let file = std::fs::read(path)
        .map_err(|error| Failure::BadInput(format!("cannot read {}: {error}", path.display())))?;
    let backup = Backup::read(&file)?;
    let missing = backup.key_file().map(|name| store.data_dir.join(name)).filter(|it| !it.exists());
    backup.restore(&store.data_dir, store.etcd().as_ref()).await?;
    let first = missing.map(|it| format!(" Its secrets need the old {} back.", it.display()));
    let message = format!(
        "Restored.{} Start `drover serve` at the old address; every node is held as it is until the next apply.",
        first.unwrap_or_default()
    );
    print_done(global, v1::Done { message })
}
