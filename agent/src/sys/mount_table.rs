//! The kernel's mount table.

use std::path::{Path, PathBuf};

use drover_proto::durable::FileError;

const MOUNTINFO: &str = "/proc/self/mountinfo";

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    /// `major:minor`
    pub device: String,
    /// The folder of the filesystem that is mounted; not `/` for a bind mount.
    pub root: PathBuf,
    pub point: PathBuf,
    pub kind: String,
    pub source: PathBuf,
    pub read_only: bool,
}

impl Entry {
    /// The kubelet has made it, for a pod.
    pub fn is_a_pods(&self) -> bool {
        let is_the_kubelets =
            |part: &str| part.starts_with("kubernetes.io") || part == "volume-subpaths";
        self.point.iter().any(|part| is_the_kubelets(&part.to_string_lossy()))
    }
}

pub struct Table(pub Vec<Entry>);

impl Table {
    pub fn read() -> Result<Table, FileError> {
        let bytes =
            std::fs::read(MOUNTINFO).map_err(FileError::on("read", Path::new(MOUNTINFO)))?;
        Ok(Table::parse(&String::from_utf8_lossy(&bytes)))
    }

    pub fn parse(text: &str) -> Table {
        // The kernel escapes only these four.
        let path = |field: &str| {
            PathBuf::from(
                field
                    .replace("\\040", " ")
                    .replace("\\011", "\t")
                    .replace("\\012", "\n")
                    .replace("\\134", "\\"),
            )
        };
        let entry = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, _, device, root, point, options, .., kind, source, _] => Some(Entry {
                device: device.into(),
                root: path(root),
                point: path(point),
                kind: kind.into(),
                source: path(source),
                read_only: options.starts_with("ro"),
            }),
            _ => None,
        };
        Table(text.lines().filter_map(entry).collect())
    }

    pub fn has(&self, path: &str) -> bool {
        self.at(path).is_some()
    }

    /// The mount on top.
    pub fn at(&self, path: &str) -> Option<&Entry> {
        self.0.iter().rfind(|entry| entry.point == Path::new(path))
    }

    /// The mount that `path` is on, and the folder of its filesystem that `path` is.
    pub fn holder(&self, path: &Path) -> Option<(&Entry, PathBuf)> {
        let holders =
            self.0.iter().filter_map(|entry| Some((entry, path.strip_prefix(&entry.point).ok()?)));
        let (holder, rest) = holders.max_by_key(|(entry, _)| entry.point.components().count())?;
        Some((holder, holder.root.iter().chain(rest).collect()))
    }

    /// Whether the kubelet has bound something at or below `path` into a pod, as it does for a local volume.
    pub fn backs_a_pod_volume(&self, path: &Path) -> bool {
        self.holder(path).is_some_and(|(holder, inside)| {
            self.0.iter().any(|it| {
                it.device == holder.device && it.root.starts_with(&inside) && it.is_a_pods()
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_local_volume_is_traced_back_to_its_folder() {
        let table = Table::parse(
            "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 8:2 / /mnt/my\\040disk rw - ext4 /dev/sda2 rw\n\
             3 1 8:2 /pv/1 /var/lib/kubelet/pods/u/volumes/kubernetes.io~local-volume/v rw - ext4 /dev/sda2 rw\n",
        );
        assert!(table.has("/mnt/my disk"));
        assert!(table.backs_a_pod_volume(Path::new("/mnt/my disk/pv")));
        assert!(!table.backs_a_pod_volume(Path::new("/mnt/my disk/other")));
        assert!(!table.backs_a_pod_volume(Path::new("/pv")));
    }
}
