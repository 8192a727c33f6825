//! Snapshots of etcd on this node. A file gets its name only once it is verified.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use drover_proto::durable::{self, FileError};
use drover_proto::v1::Snapshot;
use drover_spec::NodeConfig;
use drover_spec::names::check_object_name;
use drover_spec::quantity::format_bytes;
use ring::digest::{Context, SHA256};

use super::etcd::{Etcd, SNAPSHOTS};
use super::kit::{self, Kit};
use crate::sys::error::HostError;
use crate::sys::reading::free_bytes;
use crate::sys::{json_file, program};

const HASH_BYTES: u64 = 32;
/// etcd stops when it cannot make the next file of its log, of 64 MB.
const LEFT_FOR_ETCD: u64 = 256 << 20;

pub fn path(name: &str) -> Result<PathBuf, HostError> {
    check_object_name(name).map_err(|error| HostError::Refused(error.to_string()))?;
    Ok(Path::new(SNAPSHOTS).join(format!("{name}.db")))
}

pub fn kit_path(name: &str) -> Result<PathBuf, HostError> {
    Ok(path(name)?.with_extension(kit::EXTENSION))
}

/// etcd ends a snapshot with the SHA-256 of all before it.
fn checksum(path: &Path) -> io::Result<()> {
    let mut file = File::open(path)?;
    let mut hash = Context::new(&SHA256);
    let mut buffer = vec![0; 1 << 16];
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

pub async fn on_file<T: Send + 'static>(
    action: &'static str,
    path: &Path,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, HostError> {
    Ok(tokio::task::spawn_blocking(work)
        .await
        .map_err(HostError::Task)?
        .map_err(FileError::on(action, path))?)
}

/// A machine that is in no cluster has no etcd to look inside with.
pub async fn verify(etcd: Option<&Etcd>, path: &Path) -> Result<(), HostError> {
    let file = path.to_owned();
    on_file("verify", path, move || checksum(&file)).await?;
    let Some(etcd) = etcd else { return Ok(()) };
    etcd.run(&["etcdutl", "snapshot", "status", &path.to_string_lossy()]).await
}

/// Has `fill` write [`partial`], unless the snapshot is there already. Either way it is verified.
pub async fn obtain(
    etcd: Option<&Etcd>,
    name: &str,
    fill: impl Future<Output = Result<(), HostError>>,
) -> Result<(), HostError> {
    let whole = path(name)?;
    if whole.exists() {
        return verify(etcd, &whole).await;
    }
    durable::create_private_folder(Path::new(SNAPSHOTS))?;
    let filled = async {
        fill.await?;
        verify(etcd, &partial()).await
    };
    filled.await.inspect_err(|_| drop(fs::remove_file(partial())))?;
    Ok(durable::rename(&partial(), &whole)?)
}

pub fn partial() -> PathBuf {
    Path::new(SNAPSHOTS).join("partial")
}

pub async fn take_once(config: &NodeConfig, name: &str) -> Result<(), HostError> {
    let etcd = Etcd::local()?;
    let take = async {
        check_can_take(&etcd)?;
        etcd.save_snapshot(&partial()).await?;
        // Afterwards, since keys are only ever added.
        Ok(json_file::write(kit_path(name)?, &Kit::gather(config).await?)?)
    };
    obtain(Some(&etcd), name, take).await
}

pub fn remove(name: &str) -> Result<(), HostError> {
    durable::remove(&path(name)?)?;
    Ok(durable::remove(&kit_path(name)?).map(drop)?)
}

pub fn check_can_take(etcd: &Etcd) -> Result<(), HostError> {
    if !program::is_installed("ctr") {
        return Err(HostError::Refused(
            "a snapshot of etcd needs containerd's `ctr`, and this node has none".into(),
        ));
    }
    let database = etcd.data_folder()?.join("member/snap/db");
    // Without one, etcd's own tool says what is wrong.
    let Ok(database) = fs::metadata(database) else { return Ok(()) };
    // On etcd's own disk, a second copy must fit as well: the encrypted one, or kubeadm's.
    match fs::metadata(place()).is_ok_and(|it| it.dev() == database.dev()) {
        true => check_room_for_two(database.len()),
        false => check_room(database.len()),
    }
}

fn place() -> &'static Path {
    Path::new(SNAPSHOTS).ancestors().find(|it| it.exists()).unwrap_or("/".as_ref())
}

pub fn check_room_for_two(size: u64) -> Result<(), HostError> {
    check_room(size.saturating_mul(2).saturating_add(LEFT_FOR_ETCD))
}

fn check_room(needed: u64) -> Result<(), HostError> {
    let free = free_bytes(place()).unwrap_or(u64::MAX);
    if free < needed {
        let [needed, free] = [needed, free].map(format_bytes);
        return Err(HostError::Refused(format!(
            "a snapshot of etcd needs {needed} in {SNAPSHOTS}, and {free} is free; delete old ones there"
        )));
    }
    Ok(())
}

/// Frees the name, and keeps an earlier one under the time when it was taken.
pub fn set_aside(name: &str) -> Result<(), HostError> {
    let Some(old) = local().into_iter().find(|it| it.name == name) else { return Ok(()) };
    let time: String = old.time.chars().filter(char::is_ascii_digit).collect();
    let aside = format!("{name}-{time}");
    if kit_path(name)?.exists() {
        durable::rename(&kit_path(name)?, &kit_path(&aside)?)?;
    }
    Ok(durable::rename(&path(name)?, &path(&aside)?)?)
}

pub fn local() -> Vec<Snapshot> {
    let snapshot = |file: fs::DirEntry| {
        let name = file.file_name().to_str()?.strip_suffix(".db")?.to_owned();
        let about = file.metadata().ok()?;
        let time = jiff::Timestamp::try_from(about.modified().ok()?).ok()?;
        Some(Snapshot {
            name,
            size_bytes: about.len(),
            time: format!("{time:.0}"),
            places: Vec::new(),
        })
    };
    fs::read_dir(SNAPSHOTS).into_iter().flatten().flatten().filter_map(snapshot).collect()
}
