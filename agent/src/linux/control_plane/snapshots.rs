//! Snapshots of etcd on this node. A file gets its name only once it is verified.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use drover_proto::durable::{self, FileError};
use drover_proto::v1::{Snapshot, TakeSnapshot};
use drover_spec::NodeConfig;
use drover_spec::names::check_object_name;
use ring::digest::{Context, SHA256};
use tempfile::TempPath;

use super::envelope::Keys;
use super::etcd::Etcd;
use super::s3::{Object, S3};
use crate::linux::HostError;

/// Apart from the agent's own state, which goes when its package is purged.
pub const FOLDER: &str = "/var/lib/etcd-snapshots";
const SCHEDULED: &str = "scheduled-";
const HASH_BYTES: u64 = 32;

pub fn path(name: &str) -> Result<PathBuf, HostError> {
    check_object_name(name).map_err(|error| HostError::Refused(error.to_string()))?;
    Ok(Path::new(FOLDER).join(format!("{name}.db")))
}

/// etcd ends a snapshot with the SHA-256 of all before it.
fn checksum(path: &Path) -> io::Result<()> {
    let (mut file, mut hash, mut buffer) =
        (File::open(path)?, Context::new(&SHA256), vec![0; 1 << 16]);
    let size = file.metadata()?.len();
    let mut content = (&mut file).take(size.saturating_sub(HASH_BYTES));
    while let length @ 1.. = content.read(&mut buffer)? {
        hash.update(&buffer[..length]);
    }
    let mut stated = Vec::new();
    file.read_to_end(&mut stated)?;
    if hash.finish().as_ref() != stated {
        return Err(io::Error::other("it is damaged: its checksum does not hold"));
    }
    file.sync_all()
}

async fn on_file<T: Send + 'static>(
    action: &'static str,
    path: &Path,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, HostError> {
    Ok(tokio::task::spawn_blocking(work)
        .await
        .map_err(HostError::Task)?
        .map_err(FileError::on(action, path))?)
}

async fn verify(etcd: &Etcd, path: &Path) -> Result<(), HostError> {
    let file = path.to_owned();
    on_file("verify", path, move || checksum(&file)).await?;
    etcd.run(&["etcdutl", "snapshot", "status", &path.to_string_lossy()]).await.map(drop)
}

async fn download(bucket: &S3, keys: Keys, name: &str, to: &Path) -> Result<(), HostError> {
    let all = bucket.list().await?;
    let object = all.iter().filter(|it| it.snapshot.name == name).min_by_key(|it| it.is_plain());
    if object.is_some_and(Object::is_plain) {
        return bucket.get(name, object, to).await;
    }
    let (sealed, plain) = (scratch()?, to.to_owned());
    bucket.get(name, object, &sealed).await?;
    on_file("decrypt", to, move || keys.decrypt(&sealed, &plain)).await
}

async fn upload(bucket: &S3, keys: Keys, name: &str) -> Result<(), HostError> {
    let (plain, sealed) = (path(name)?, scratch()?);
    let target = sealed.to_path_buf();
    let sum = on_file("encrypt", &path(name)?, move || keys.encrypt(&plain, &target)).await?;
    bucket.put(name, &sealed, &sum).await
}

/// Removed when it is dropped, or by the next one.
fn scratch() -> Result<TempPath, FileError> {
    let path = Path::new(FOLDER).join("encrypted");
    TempPath::try_from_path(&path).map_err(FileError::on("use", &path))
}

/// Takes it, or downloads it from `source`.
async fn obtain(name: &str, source: Option<(&S3, Keys)>) -> Result<(), HostError> {
    let (etcd, whole, partial) = (Etcd::local()?, path(name)?, Path::new(FOLDER).join("partial"));
    if whole.exists() {
        return verify(&etcd, &whole).await;
    }
    durable::create_private_folder(Path::new(FOLDER))?;
    let filled = async {
        match source {
            Some((bucket, keys)) => download(bucket, keys, name, &partial).await?,
            None => {
                // Unlike this, `snapshot save` waits for a member that is down.
                etcd.ask(&["member", "list"]).await?;
                let file = partial.to_string_lossy();
                etcd.ask(&["snapshot", "save", "--command-timeout=30m", &file]).await?;
            }
        }
        verify(&etcd, &partial).await
    };
    filled.await.inspect_err(|_| drop(fs::remove_file(&partial)))?;
    Ok(durable::rename(&partial, &whole)?)
}

/// Frees the name, and keeps an earlier one under the time when it was taken.
pub fn set_aside(name: &str) -> Result<(), HostError> {
    let Some(old) = local().into_iter().find(|it| it.name == name) else { return Ok(()) };
    let time: String = old.time.chars().filter(char::is_ascii_digit).collect();
    Ok(durable::rename(&path(name)?, &path(&format!("{name}-{time}"))?)?)
}

pub async fn take_once(name: &str) -> Result<(), HostError> {
    obtain(name, None).await
}

pub async fn take(config: &NodeConfig, order: &TakeSnapshot, keys: Keys) -> Result<(), HostError> {
    obtain(&order.name, None).await?;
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

/// Leaves a verified copy on this node.
pub async fn fetch(config: &NodeConfig, name: &str, keys: Keys) -> Result<(), HostError> {
    match (path(name)?.exists(), S3::of(config)?) {
        (false, None) => Err(HostError::Refused(format!("it has no snapshot {name}"))),
        (_, bucket) => obtain(name, bucket.as_ref().map(|it| (it, keys))).await,
    }
}

/// The scheduled ones beyond the newest `keep`; their names sort by time. With 0, none.
fn surplus(all: Vec<Snapshot>, keep: u32) -> Vec<String> {
    let mut names: Vec<_> =
        all.into_iter().map(|it| it.name).filter(|it| it.starts_with(SCHEDULED)).collect();
    names.sort();
    names.truncate(if keep == 0 { 0 } else { names.len().saturating_sub(keep as usize) });
    names
}

pub fn local() -> Vec<Snapshot> {
    let snapshot = |file: fs::DirEntry| {
        let (name, about) =
            (file.file_name().to_str()?.strip_suffix(".db")?.to_owned(), file.metadata().ok()?);
        let time = jiff::Timestamp::try_from(about.modified().ok()?).ok()?;
        Some(Snapshot {
            name,
            size_bytes: about.len(),
            time: format!("{time:.0}"),
            places: Vec::new(),
        })
    };
    fs::read_dir(FOLDER).into_iter().flatten().flatten().filter_map(snapshot).collect()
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
