//! Takes, prunes and fetches snapshots, here and in the bucket.

use std::path::Path;

use drover_proto::durable::{self, FileError};
use drover_proto::v1::{Snapshot, TakeSnapshot};
use drover_spec::NodeConfig;
use tempfile::TempPath;

use super::envelope::Keys;
use super::s3::{Object, S3};
use crate::sys::error::HostError;
use crate::sys::kubeadm::etcd::SNAPSHOTS;
use crate::sys::kubeadm::snapshot_files::{local, obtain, on_file, partial, path, take_once};

const SCHEDULED: &str = "scheduled-";

async fn download(bucket: &S3, keys: Keys, name: &str, to: &Path) -> Result<(), HostError> {
    let all = bucket.list().await?;
    let object = all.iter().filter(|it| it.snapshot.name == name).min_by_key(|it| it.is_plain());
    if object.is_some_and(Object::is_plain) {
        return bucket.get(name, object, to).await;
    }
    let sealed = scratch()?;
    let plain = to.to_owned();
    bucket.get(name, object, &sealed).await?;
    on_file("decrypt", to, move || keys.decrypt(&sealed, &plain)).await
}

async fn upload(bucket: &S3, keys: Keys, name: &str) -> Result<(), HostError> {
    let plain = path(name)?;
    let sealed = scratch()?;
    let target = sealed.to_path_buf();
    let sum = on_file("encrypt", &path(name)?, move || keys.encrypt(&plain, &target)).await?;
    bucket.put(name, &sealed, &sum).await
}

/// Removed when it is dropped, or by the next one.
fn scratch() -> Result<TempPath, FileError> {
    let path = Path::new(SNAPSHOTS).join("encrypted");
    TempPath::try_from_path(&path).map_err(FileError::on("use", &path))
}

pub async fn take(config: &NodeConfig, order: &TakeSnapshot, keys: Keys) -> Result<(), HostError> {
    take_once(&order.name).await?;
    let here = local();
    for name in surplus(here.clone(), order.keep) {
        durable::remove(&path(&name)?)?;
    }
    if let Some(bucket) = S3::of(config)?.filter(|_| order.upload) {
        upload(&bucket, keys, &order.name).await?;
        // One in the clear is this cluster's if this node took one of that name.
        let is_ours =
            |it: &Object| !it.is_plain() || here.iter().any(|own| own.name == it.snapshot.name);
        let ours: Vec<_> = bucket.list().await?.into_iter().filter(is_ours).collect();
        let names = surplus(ours.iter().map(|it| it.snapshot.clone()).collect(), order.keep);
        for object in ours.iter().filter(|it| names.contains(&it.snapshot.name)) {
            bucket.delete(object).await?;
        }
    }
    Ok(())
}

/// The scheduled ones beyond the newest `keep`; their names sort by time. With 0, none.
fn surplus(all: Vec<Snapshot>, keep: u32) -> Vec<String> {
    let mut names: Vec<_> =
        all.into_iter().map(|it| it.name).filter(|it| it.starts_with(SCHEDULED)).collect();
    names.sort();
    names.truncate(if keep == 0 { 0 } else { names.len().saturating_sub(keep as usize) });
    names
}

/// Leaves a verified copy on this node.
pub async fn fetch(config: &NodeConfig, name: &str, keys: Keys) -> Result<(), HostError> {
    let bucket = S3::of(config)?;
    obtain(name, async {
        match &bucket {
            Some(bucket) => download(bucket, keys, name, &partial()).await,
            None => Err(HostError::Refused(format!("it has no snapshot {name}"))),
        }
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_oldest_scheduled_ones_go() {
        let names = ["scheduled-2", "manual-0", "scheduled-3", "before-1.33.4", "scheduled-1"];
        let all =
            || names.map(|name| Snapshot { name: name.into(), ..Snapshot::default() }).to_vec();
        assert_eq!(surplus(all(), 2), ["scheduled-1"]);
        assert!(surplus(all(), 0).is_empty() && surplus(all(), 9).is_empty());
    }
}
