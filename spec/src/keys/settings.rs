//! What `defaults`, a pool and a node may set.

use super::Shape::{Choice, Either, KubeletFields, KubeletFlags, List, Map, Of, Switch};
use super::{DURATION, Key, NUMBER, PATH, SECRET, SIZE, Section, TEXT, TEXTS, section};

pub const LABELS: Key = ("labels", Map(&TEXT), "Of the Node. `null` drops an inherited one.");
pub const TAINTS: Key = ("taints", List(&Either(&TEXT, &Of(&TAINT))), "Such as `key=value:NoSchedule`.");
pub const KUBELET_KEY: Key = ("kubelet", Of(&KUBELET), "On top of what the installer wrote.");
pub const MOUNTS: Key = ("mounts", List(&Of(&MOUNT)), "Filesystems, and disks to format.");
pub const VOLUMES: Key = ("volumes", List(&Of(&VOLUME_SET)), "PersistentVolumes from folders that are there already.");
pub const HOST_KEY: Key = ("host", Of(&HOST), "The machine under the kubelet.");
const REMOVE: Key = ("remove", Switch, "Drops the inherited entry.");
const STORAGE_CLASS: Key = ("storageClass", TEXT, "It is made if it is missing.");
const ADOPT: Key = ("adopt", Switch, "Allows using a filesystem that Drover did not make on this node.");
const EACH: Key = ("each", Switch, "Takes every disk that matches, each in a folder under `path`.");

pub const DEFAULTS: Section = section("Defaults", &[], &[LABELS, TAINTS, KUBELET_KEY, MOUNTS, VOLUMES, HOST_KEY]);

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
    ("format", Choice(&["ext4", "xfs"]), "With `disk`, and only if it is proven blank. Without this nothing is formatted."),
    ("encrypt", Switch, "With `format`: LUKS2, with a key that is made on the node."),
    ("required", Switch, "The kubelet stays down while the mount is missing."),
    ("publish", Of(&PUBLISH), "Offers it as a local PersistentVolume."),
    ADOPT,
]);

pub const TMPFS: Section = section("Tmpfs", &[], &[("size", SIZE, "Default: half of the memory.")]);

pub const NFS: Section = section("NFS", &["server", "path"], &[
    ("server", TEXT, "A host name or an address."),
    ("path", PATH, "The export."),
]);

pub const DISK: Section = section("Disk", &[], &[
    ("serial", TEXT, "As `drover disks` shows it."),
    ("wwid", TEXT, "As `drover disks -o json` shows it."),
    ("model", TEXT, "As `drover disks` shows it."),
    ("rotational", Switch, "`false` for solid-state disks."),
    ("minSize", SIZE, "A \"1 TB\" disk is `1T`, which is less than `1Ti`."),
    ("maxSize", SIZE, "Included, like `minSize`."),
    EACH,
]);

pub const PUBLISH: Section = section("Publication", &["storageClass"], &[STORAGE_CLASS, ADOPT]);

pub const VOLUME_SET: Section = section("Volumes", &[], &[
    ("share", PATH, "A folder in which Drover makes `count` folders, one for each volume."),
    ("discover", PATH, "Or a folder under which you have mounted disks, one for each volume."),
    ("count", NUMBER, "With `share`."),
    STORAGE_CLASS,
    ADOPT,
    REMOVE,
]);

pub const HOST: Section = section("Host", &[], &[
    ("sysctl", Map(&TEXT), "Kernel parameters."),
    ("kernelModules", List(&Either(&TEXT, &Of(&KERNEL_MODULE))), "Loaded now, and at every boot."),
    ("kernelArgs", TEXTS, "For the kernel's command line. A change needs a reboot."),
    ("sshKeys", List(&Either(&TEXT, &Of(&SSH_KEY))), "Public keys that may log in."),
    ("files", List(&Of(&FILE)), "They belong to root."),
    ("proxy", Either(&TEXT, &Of(&PROXY)), "For containerd's pulls, and for installing a new machine."),
    ("registries", List(&Of(&REGISTRY)), "Mirrors, CAs and logins for images."),
    ("preInstallScript", Either(&TEXT, &Of(&SCRIPT)), "Runs once, as root, before the first join."),
    ("programs", List(&Of(&PROGRAM)), "Downloads to install instead of the distribution's packages."),
]);

pub const KERNEL_MODULE: Section = section("Kernel module", &["name"], &[("name", TEXT, "As for `modprobe`."), REMOVE]);

pub const SSH_KEY: Section = section("SSH key", &["key"], &[
    ("key", TEXT, "The one line of a `.pub` file."),
    ("user", TEXT, "Default: `root`."),
    REMOVE,
]);

pub const FILE: Section = section("File", &["path"], &[
    ("path", PATH, "A file that was there comes back when this one leaves the spec."),
    ("content", TEXT, "The file's text. It is stored in the clear."),
    ("secret", SECRET, "Instead of `content`."),
    ("mode", TEXT, "In octal. Default: 0644, or 0600 with `secret`, which others may never read."),
    REMOVE,
]);

pub const PROXY: Section = section("Proxy", &["url"], &[
    ("url", TEXT, "Without a password."),
    ("noProxy", TEXTS, "Hosts, domains and networks that are reached directly."),
    ("credentials", SECRET, "It holds `user:password`."),
]);

pub const REGISTRY: Section = section("Registry", &["host"], &[
    ("host", TEXT, "As in an image's name, such as `docker.io`."),
    ("mirrors", TEXTS, "URLs that are tried first, in order."),
    ("loginIsForMirrors", Switch, "`credentials` go to the mirrors, and the registry itself is never asked."),
    ("ca", TEXT, "A certificate, in PEM."),
    ("credentials", SECRET, "It holds `user:password`."),
    REMOVE,
]);

pub const SCRIPT: Section = section("Script", &["script"], &[
    ("script", TEXT, "Run by `sh -e`, unless it starts with `#!`."),
    ("timeout", DURATION, "Default: 10m."),
]);

pub const PROGRAM: Section = section("Program", &["url", "sha256"], &[
    ("url", TEXT, "Of a deb, an rpm, a tar archive or a program."),
    ("sha256", TEXT, "Of the download."),
    ("into", PATH, "Default: `/usr/local` for an archive, and `/usr/local/bin` for a program."),
]);
