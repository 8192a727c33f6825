//! What `defaults`, a pool and a node may set.

use crate::host::HOST;
use crate::shape::{Key, NUMBER, PATH, REMOVE, SIZE, Section, TEXT, TEXTS, section};
use crate::shape::Shape::{Choice, Either, KubeletFields, KubeletFlags, List, Map, Of, Switch};

pub const LABELS: Key = ("labels", Map(&TEXT), "Of the Node. `null` drops an inherited one.");
pub const TAINTS: Key = ("taints", List(&Either(&TEXT, &Of(&TAINT))), "Such as `key=value:NoSchedule`.");
pub const KUBELET_KEY: Key = ("kubelet", Of(&KUBELET), "On top of what the installer wrote.");
pub const MOUNTS: Key = ("mounts", List(&Of(&MOUNT)), "Filesystems, and disks to format.");
pub const VOLUMES: Key = ("volumes", List(&Of(&VOLUME_SET)), "PersistentVolumes from folders that are there already.");
pub const VOLUME_GROUPS: Key = ("volumeGroups", List(&Of(&VOLUME_GROUP)), "LVM volume groups, for a CSI driver such as TopoLVM.");
pub const HOST_KEY: Key = ("host", Of(&HOST), "The machine under the kubelet.");
const STORAGE_CLASS: Key = ("storageClass", TEXT, "It is made if it is missing.");
const ADOPT: Key = ("adopt", Switch, "Allows using a filesystem that Drover did not make on this node.");
const EACH: Key = ("each", Switch, "Takes every disk that matches, each in a folder under `path`.");
const RAID: Key = ("raid", NUMBER, "0 stripes, and 1 mirrors, every disk that matches.");
const SERIAL: Key = ("serial", TEXT, "As `drover disks` shows it.");
const WWID: Key = ("wwid", TEXT, "As `drover disks -o json` shows it.");
const MODEL: Key = ("model", TEXT, "As `drover disks` shows it.");
const ROTATIONAL: Key = ("rotational", Switch, "`false` for solid-state disks.");
const MIN_SIZE: Key = ("minSize", SIZE, "A \"1 TB\" disk is `1T`, which is less than `1Ti`.");
const MAX_SIZE: Key = ("maxSize", SIZE, "Included, like `minSize`.");

pub const DEFAULTS: Section = section("Defaults", &[], &[LABELS, TAINTS, KUBELET_KEY, MOUNTS, VOLUMES, VOLUME_GROUPS, HOST_KEY]);

pub const TAINT: Section = section("Taint", &["key", "effect"], &[
    ("key", TEXT, "As for a label."),
    ("value", TEXT, "Default: empty."),
    ("effect", Choice(&["NoSchedule", "PreferNoSchedule", "NoExecute"]), "A new `NoExecute` needs a drain."),
    REMOVE,
]);

pub const KUBELET: Section = section("Kubelet", &[], &[
    ("args", KubeletFlags, "A map, or a list of `--flag=value`. A list of values repeats the flag."),
    ("config", KubeletFields, "Preferred to `args`."),
]);

pub const MOUNT: Section = section("Mount", &["path"], &[
    ("path", PATH, "Where it is mounted. Exactly one of the next five keys says what."),
    ("tmpfs", Of(&TMPFS), "Memory."),
    ("bind", PATH, "A folder of the node."),
    ("device", TEXT, "An existing filesystem: `UUID=`, `LABEL=`, `PARTUUID=`, `PARTLABEL=` or a path under `/dev`."),
    ("nfs", Either(&TEXT, &Of(&NFS)), "An export, as `server:/path`."),
    ("disk", Of(&DISK), "A whole disk that meets all of these keys."),
    ("fsType", TEXT, "With `device`."),
    ("options", TEXTS, "As in fstab."),
    REMOVE,
    EACH,
    RAID,
    ("format", Choice(&["ext4", "xfs"]), "With `disk`, and only if it is proven blank. Without this nothing is formatted."),
    ("encrypt", Switch, "With `format`: LUKS2, with a key that is made on the node."),
    ("ephemeral", Switch, "With `format`: if its disks come back blank, the node formats them again by itself."),
    ("required", Switch, "The kubelet stays down while the mount is missing."),
    ("publish", Of(&PUBLISH), "Offers it as a local PersistentVolume."),
    ADOPT,
]);

pub const TMPFS: Section = section("Tmpfs", &[], &[("size", SIZE, "Default: half of the memory.")]);

pub const NFS: Section = section("NFS", &["server", "path"], &[
    ("server", TEXT, "A host name or an address."),
    ("path", PATH, "The export."),
]);

pub const DISK: Section = section("Disk", &[], &[SERIAL, WWID, MODEL, ROTATIONAL, MIN_SIZE, MAX_SIZE, EACH, RAID]);

pub const VOLUME_GROUP: Section = section("Volume group", &["name"], &[
    ("name", TEXT, "As `vgs` shows it."),
    ("disk", Of(&GROUP_DISKS), "Every blank disk that meets all of these keys joins the group."),
    ("adopt", Switch, "Allows adding disks to a group that Drover did not make on this node."),
    REMOVE,
]);

pub const GROUP_DISKS: Section = section("Disks of a volume group", &[], &[SERIAL, WWID, MODEL, ROTATIONAL, MIN_SIZE, MAX_SIZE]);

pub const PUBLISH: Section = section("Publication", &["storageClass"], &[STORAGE_CLASS, ADOPT]);

pub const VOLUME_SET: Section = section("Volumes", &[], &[
    ("share", PATH, "A folder in which Drover makes `count` folders, one for each volume."),
    ("discover", PATH, "Or a folder under which you have mounted disks, one for each volume."),
    ("count", NUMBER, "With `share`."),
    STORAGE_CLASS,
    ADOPT,
    REMOVE,
]);
