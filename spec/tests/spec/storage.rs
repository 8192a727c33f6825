//! Disks and volumes: how they are written, what is refused, and what a change of them costs.

use drover_spec::{ChosenDisk, DiskId, DiskOrigin, DiskRole, Rule, diff};

use crate::errors::refuses;
use crate::*;

#[test]
fn the_manuals_example_is_valid_and_survives_being_rendered() {
    let manual = include_str!("../../../docs/reference/storage.md");
    let example = manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let loaded = load(&[source("storage.md", example)]).unwrap();
    assert!(loaded.warnings.is_empty());
    let written = loaded.cluster.config(drover_spec::Placement { pool: 0, listed: None });
    let rendered = written.render();
    let again = config(&format!(
        "mounts: {}, volumes: {}, volumeGroups: {}",
        rendered["mounts"], rendered["volumes"], rendered["volumeGroups"]
    ));
    assert_eq!((again.mounts.len(), again.volumes.len(), again.volume_groups.len()), (5, 2, 1));
    assert_eq!(again, written);
}

#[test]
fn spellings_that_mean_the_same() {
    for (one, other) in [
        (
            "disk: {minSize: 1Ti, each: true}, format: xfs",
            "disk: {minSize: 1024Gi}, each: 'true', format: XFS",
        ),
        ("disk: {model: a, raid: 1}, format: xfs", "disk: {model: a}, raid: RAID1, format: xfs"),
        ("nfs: 'nas:/a//b/'", "nfs: {server: nas, path: /a/b}"),
        (
            "bind: /b, adopt: true, publish: {storageClass: a}",
            "bind: /b, publish: {storageClass: a, adopt: true}",
        ),
        ("disk: {serial: 007}, required: false", "disk: {serial: '007'}"),
    ] {
        let mount = |keys| config(&format!("mounts: [{{path: /a, {keys}}}]"));
        assert_eq!(mount(one), mount(other));
    }
}

#[test]
fn what_could_cost_data_is_refused() {
    refuses(
        "mounts: [{path: /a, _}]",
        &[
            ("disk: /dev/sdb, format: ext4", "kernel name"),
            ("disk: {each: true}, format: ext4", "does not say which disk"),
            ("disk: {serial: , minSize: 1Gi}", "has no value"),
            ("disk: {serial: ' '}", "serial"),
            ("disk: {minSize: 500}", "such as 500Gi"),
            ("disk: {minSize: 500GB}", "500G or 500Gi"),
            ("disk: {minSize: 2Ti, maxSize: 1Ti}", "more than `maxSize`"),
            ("disk: {serial: a}, format: btrfs", "ext4 or xfs"),
            ("disk: {serial: a}, encrypt: true", "needs `format`"),
            ("disk: {raid: 0}, format: xfs", "does not say which disk"),
            ("disk: {model: a, raid: 5}, format: xfs", "use 0 to stripe"),
            ("disk: {model: a, raid: 0}, raid: 1, format: xfs", "another beside it"),
            ("disk: {model: a, raid: 1, each: true}, format: xfs", "both `each` and `raid`"),
            ("disk: {model: a, raid: 1}, format: xfs, ephemeral: true", "ephemeral mirror"),
            ("disk: {model: a}, ephemeral: true", "needs `format`"),
            (
                "disk: {model: a}, format: xfs, ephemeral: true}, {path: /var/lib/kubelet, bind: /a/k",
                "the kubelet's credentials",
            ),
            ("device: LABEL=a, publish: {storageClass: a}", "adopt: true"),
            ("tmpfs: {}, publish: {storageClass: A_b}", "not a valid"),
            ("nfs: /export", "server:/path"),
            ("nfs: '-o:/a'", "server:/path"),
            (
                "tmpfs: {}, publish: {storageClass: a}}, {path: /a/b, tmpfs: {}",
                "lies in `mounts./a`",
            ),
        ],
    );
    refuses(
        "mounts: [{path: /var/lib/kubelet_}]",
        &[
            ("/pods, disk: {serial: a}", "would hide"),
            (", nfs: 'a:/b'", "would hide"),
            (", disk: {serial: a}, publish: {storageClass: a}", "the node's own folder"),
        ],
    );
    refuses(
        "volumeGroups: [{_}]",
        &[
            ("name: a", "has no `disk`"),
            ("name: a, disk: {}", "does not say which disk"),
            ("name: --force, disk: {model: a}", "the name of a volume group"),
            ("name: a/b, disk: {model: a}", "the name of a volume group"),
        ],
    );
    refuses(
        "volumes: [{storageClass: a, _}]",
        &[
            ("discover: /", "files that the node needs"),
            ("share: /var/lib/kubelet, count: 1", "files that the node needs"),
            ("share: /a/../etc, count: 1", "holds `..`"),
            ("share: /a", "has no `count`"),
            ("share: /a, count: 1000000000", "256"),
            ("share: /a, count: 1, discover: /b", "either `share` or `discover`"),
            ("discover: /a}, {storageClass: a, share: /a/b, count: 1", "lies in `volumes./a`"),
        ],
    );
}

#[test]
fn files_that_are_in_a_mount_already_are_published_only_with_adopt() {
    let offers_files = |keys| {
        let config = config(&format!(
            "mounts: [{{path: /a, tmpfs: {{}}, publish: {{storageClass: a}}{keys}}}]"
        ));
        config.publication("/a").unwrap().may_hold_files
    };
    assert_eq!([offers_files(""), offers_files(", adopt: true")], [false, true]);
}

#[test]
fn only_what_unmounts_something_drains() {
    let disk = ChosenDisk {
        mount: "/a".into(),
        id: DiskId::Hardware("A1".into()),
        uuid: "a1".into(),
        fs_type: "xfs".into(),
        encrypted: false,
        size: 1,
        origin: DiskOrigin::Blank,
        retired: false,
        role: DiskRole::Whole,
        ephemeral: false,
    };
    let retired = ChosenDisk { retired: true, ..disk.clone() };
    let with = |keys: &str, disks: &[&ChosenDisk]| {
        let disks: Vec<_> = disks.iter().copied().cloned().collect();
        config(&format!("mounts: [{{path: /a, disk: {{serial: A1}}, {keys}}}]")).with_disks(&disks)
    };
    let rule = |have, want| diff(&have, &want).iter().map(|change| change.rule).max().unwrap();
    let have = || with("", &[&disk]);
    assert_eq!(rule(NodeConfig::default(), have()), Rule::DiskFormatted);
    assert_eq!(
        rule(have(), with("required: true, publish: {storageClass: a}", &[&disk])),
        Rule::MountMarked
    );
    assert_eq!(rule(have(), with("format: xfs, ephemeral: true", &[&disk])), Rule::MountMarked);
    assert_eq!(rule(have(), with("", &[&retired])), Rule::DiskRetired);
    assert_eq!(rule(have(), with("", &[])), Rule::MountRemoved);
    assert_eq!(rule(have(), with("each: true", &[&disk])), Rule::MountChanged);
    assert_eq!(rule(have(), with("options: ro", &[&disk])), Rule::MountChanged);
    let below = |disk| with("}, {path: /var/lib/kubelet, bind: /a/kubelet", &[disk]);
    assert_eq!(rule(below(&disk), below(&retired)), Rule::FolderMoved);
    let moved = config("mounts: [{path: /var/lib/containerd, bind: /b}]");
    assert_eq!(rule(NodeConfig::default(), moved), Rule::FolderMoved);
}

#[test]
fn what_would_share_or_expose_files_is_refused() {
    let publish = "adopt: true, publish: {storageClass: a}";
    let share = |path: &str| format!("volumes: [{{share: {path}, count: 1, storageClass: a}}]");
    let nfs = "mounts: [{path: /mnt/n, nfs: 'nas:/x'}]";
    for (keys, expected) in [
        (
            format!("mounts: [{{path: /mnt/a, bind: /srv/x, {publish}}}], {}", share("/srv/x/s")),
            "and so does the entry",
        ),
        (format!("mounts: [{{path: /mnt/a, bind: /, {publish}}}]"), "files that the node needs"),
        (format!("mounts: [{{path: /mnt/a, bind: /etc, {publish}}}]"), "files that the node needs"),
        (format!("nodes: [a, b], {nfs}, {}", share("/mnt/n")), "every other node"),
    ] {
        assert_only(&errors(&with_pool(&keys)), expected);
    }
    assert_eq!(config(&format!("nodes: [a], {nfs}, {}", share("/mnt/n"))).volumes.len(), 1);
}
