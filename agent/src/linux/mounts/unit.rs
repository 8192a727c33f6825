//! A mount as a systemd unit.

use std::fmt::Write;

use drover_spec::{Mount, MountSource};

use crate::linux::MARK;
use crate::linux::systemd::syntax::literal;

const TAG_FOLDERS: [(&str, &str); 4] = [
    ("UUID=", "by-uuid"),
    ("LABEL=", "by-label"),
    ("PARTUUID=", "by-partuuid"),
    ("PARTLABEL=", "by-partlabel"),
];

/// With `udev`, a device is named by its link, which makes systemd wait for it at boot.
pub fn text(mount: &Mount, udev: bool) -> String {
    let (what, kind, own_option) = match &mount.source {
        MountSource::Tmpfs { size } => {
            ("tmpfs".to_owned(), "tmpfs", size.map(|bytes| format!("size={bytes}")))
        }
        MountSource::Bind { from } => (from.clone(), "none", Some("bind".to_owned())),
        MountSource::Device { device, fs_type } => (
            udev_link(device).filter(|_| udev).unwrap_or_else(|| device.clone()),
            fs_type.as_deref().unwrap_or("auto"),
            None,
        ),
    };
    // With nofail, a missing disk does not stop the machine from booting.
    let options: Vec<_> = own_option
        .into_iter()
        .chain(mount.options.iter().cloned())
        .chain(["nofail".into()])
        .collect();
    let [what, path, kind, options] = [&what, &mount.path, kind, &options.join(",")].map(literal);
    format!(
        "{MARK}\n[Unit]\nDescription=Drover mount {path}\nBefore=kubelet.service\n\n\
         [Mount]\nWhat={what}\nWhere={path}\nType={kind}\nOptions={options}\n\n[Install]\nWantedBy=local-fs.target\n"
    )
}

fn udev_link(device: &str) -> Option<String> {
    let (value, folder) =
        TAG_FOLDERS.iter().find_map(|(tag, folder)| Some((device.strip_prefix(tag)?, folder)))?;
    let mut link = format!("/dev/disk/{folder}/");
    for c in value.chars() {
        if !c.is_ascii() || c.is_ascii_alphanumeric() || "#+-.:=@_".contains(c) {
            link.push(c);
        } else {
            write!(link, "\\x{:02x}", u32::from(c)).ok()?;
        }
    }
    Some(link)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn specifiers_stay_text_and_labels_become_udev_links() {
        let source = MountSource::Device { device: "LABEL=my disk".into(), fs_type: None };
        let mount = Mount { path: "/mnt/100%h".into(), source, options: vec!["noatime".into()] };
        assert!(text(&mount, true).contains(
            "What=/dev/disk/by-label/my\\x20disk\nWhere=/mnt/100%%h\nType=auto\nOptions=noatime,nofail\n"
        ));
        assert!(text(&mount, false).contains("What=LABEL=my disk\n"));
    }
}
