//! Only a disk that is proven blank, and that the plan named, is ever written to.

use drover_tests::Cluster;
use drover_tests::disk::Disk;
use drover_tests::lab::{self, on};
use serde_json::Value;

use crate::FATAL;

fn formatting(disk: &Disk, path: &str, kind: &str) -> String {
    format!("{{path: {path}, disk: {{{}}}, format: {kind}}}", disk.selector())
}

/// The superblock of an md 1.2 member. Making a real array would take the host's kernel.
const RAID: &str = r#"python3 -c "
import struct, sys
block = bytearray(4096)
struct.pack_into('<II', block, 0, 0xa92b4efc, 1)
struct.pack_into('<Q', block, 144, 8)
struct.pack_into('<I', block, 216, sum(struct.unpack('<64I', block[:256])))
disk = open(sys.argv[1], 'r+b'); disk.seek(4096); disk.write(block)" $disk"#;

#[test]
fn not_one_byte_of_an_occupied_disk_changes() {
    let cluster = Cluster::with(&["n1"]);
    let luks =
        "echo key | cryptsetup -q luksFormat --pbkdf pbkdf2 --pbkdf-force-iterations 1000 $disk -";
    let last_byte = "printf x | dd of=$disk bs=1 seek=$(($(blockdev --getsize64 $disk) - 1))";
    let table = [
        ("mkfs.xfs -q $disk", "holds xfs, not ext4"),
        ("mkswap $disk", "holds swap"),
        ("echo 'label: gpt' | sfdisk -q $disk", "a partition table (GPT)"),
        ("echo 'label: dos' | sfdisk -q $disk", "a partition table (MBR)"),
        ("pvcreate -q $disk", "an LVM physical volume"),
        (RAID, "a RAID member"),
        (luks, "holds LUKS"),
        ("head -c 4M /dev/urandom >$disk", "unknown data at its start"),
        (last_byte, "unknown data at its end"),
        ("mkfs.ext4 -q $disk; mount --mkdir -o ro $disk /mnt/theirs", "is mounted at /mnt/theirs"),
        ("mount --bind -o nodev $disk $disk", "cannot be read"),
        (
            "systemd-run -q --unit holder sh -c \"exec 3>>$disk; exec sleep 600\"",
            "open for writing in sleep",
        ),
        ("mkfs.ext4 -q $disk", "holds ext4, not xfs"),
    ];
    let disks: Vec<_> = (301..).zip(table).map(|(mib, _)| Disk::blank("n1", mib)).collect();
    disks
        .iter()
        .zip(table)
        .for_each(|(disk, (script, _))| drop(disk.run(&format!("{script}; sync $disk || true"))));
    let checksums = || disks.iter().map(Disk::checksum).collect::<Vec<_>>();
    let before = checksums();

    let listed = cluster.json("disks");
    assert_eq!(listed.as_array().unwrap().len(), table.len(), "the host's disks are out of reach");
    assert!(listed.as_array().unwrap().iter().all(|disk| disk["eligible"] == false), "{listed}");
    for (disk, (_, found)) in disks.iter().zip(table) {
        let kind = if found.ends_with("not xfs") { "xfs" } else { "ext4" };
        let mounts = format!("mounts: [{}]", formatting(disk, "/mnt/data", kind));
        cluster.apply(&cluster.spec(&mounts, "")).exits(1).says(&[&disk.device, found]);
    }
    let all = "mounts: [{path: /mnt/data, disk: {minSize: 1Mi}, each: true, format: ext4}]";
    cluster.apply(&cluster.spec(all, "")).exits(1);
    let wipe = |disk: &Disk, typed: Option<&str>| {
        let mut entries = listed.as_array().unwrap().iter();
        let identity = &entries.find(|it| it["name"] == disk.name()).unwrap()["identity"];
        let typed = format!("{}\n", typed.or(identity.as_str()).unwrap());
        cluster.spawn(&["disk", "wipe", "n1", &disk.device], &typed).wait()
    };
    for index in [9, 10, 11] {
        wipe(&disks[index], None).exits(1).says(&[table[index].1]);
    }
    wipe(&disks[0], Some("yes")).exits(1).says(&["nothing was wiped"]);
    wipe(&disks[0], Some(disks[0].name())).exits(1);
    assert_eq!(checksums(), before);

    disks[..9].iter().for_each(|disk| drop(wipe(disk, None).ok()));
    let eligible = |disk: &&Value| disk["eligible"] == true;
    assert_eq!(cluster.json("disks").as_array().unwrap().iter().filter(eligible).count(), 9);
    disks[10].run("umount $disk; systemctl stop holder");

    let own = &disks[12];
    own.run("mount --mkdir $disk /mnt/old; echo kept >/mnt/old/keep.txt; umount /mnt/old");
    let mount = |more: &str| {
        cluster.spec(
            &format!("mounts: [{}]", formatting(own, "/mnt/data", &format!("ext4{more}"))),
            "",
        )
    };
    let before = own.checksum();
    cluster.apply(&mount("")).exits(1).says(&["did not make", "adopt: true"]);
    assert_eq!(own.checksum(), before);
    cluster.apply(&mount(", adopt: true")).ok().says(&["mounted as it is"]);
    assert_eq!(on("n1", "cat /mnt/data/keep.txt"), "kept");
    wipe(own, None).exits(1).says(&["in use for /mnt/data"]);
}

#[test]
fn only_what_the_plan_named_is_formatted_and_a_rollback_wipes_nothing() {
    let cluster = Cluster::with(&["n1", "n2"]);
    let first = [Disk::blank("n1", 32), Disk::blank("n2", 32)];
    let mounts = "mounts: [{path: /mnt/d, disk: {maxSize: 1Gi, each: true}, format: ext4}]";
    let spec = cluster.spec(mounts, "canary: 0");
    let reviewed = cluster.plan_json(&spec)["digest"].as_str().unwrap().to_owned();
    let late = Disk::blank("n1", 33);
    let apply =
        |options: &[&str]| cluster.spawn(&[&["apply", "--file", "-"], options].concat(), &spec);
    apply(&["--expect", &reviewed]).wait().exits(1).says(&["not the plan that was reviewed"]);
    assert!(first.iter().chain([&late]).all(Disk::is_blank));

    cluster.apply(&cluster.spec(&format!("{mounts}, {FATAL}"), "")).exits(1).says(&["rolled back"]);
    assert_eq!(on("n1", "findmnt --list | grep -c /mnt/d || true; ls -A /mnt/d"), "0");
    let uuids = [first[0].tag("UUID"), late.tag("UUID")];
    assert!(uuids.iter().all(|uuid| !uuid.is_empty()) && first[1].is_blank());

    // One slot: while n1 formats, n2 waits, and gets a disk that no plan has named.
    let slow = Disk::blank("n1", 34);
    let waits = "#!/bin/sh\nuntil [ -e /run/drover/go ]; do sleep 0.1; done\nexec /usr/sbin/mkfs.ext4 \"$@\"";
    on("n1", &format!("echo '{waits}' | install /dev/stdin /usr/local/sbin/mkfs.ext4"));
    let applying = apply(&["--yes"]);
    drover_tests::eventually("n2 waits for the slot", 30, || {
        cluster.node("n2")["message"].as_str().unwrap().contains("n1 (being changed)")
    });
    let unnamed = Disk::blank("n2", 33);
    on("n1", "touch /run/drover/go");
    applying.wait().ok();
    assert_eq!([first[0].tag("UUID"), late.tag("UUID")], uuids);
    assert_eq!([slow.tag("TYPE"), first[1].tag("TYPE")], ["ext4", "ext4"]);
    assert!(unnamed.is_blank());
    apply(&["--yes"]).wait().ok().says(&["1 node will change", "FORMATS (n2)"]);
    assert_eq!(unnamed.tag("TYPE"), "ext4");
}

/// Keeps a copy of each descriptor through which the agent writes to a disk, as a child of the agent
/// does that is slow to reach its `exec`.
const LINGERER: &str = r#"
import contextlib, ctypes, os, sys, time
PIDFD_GETFD, agent = 438, int(sys.argv[1])
process, libc = os.pidfd_open(agent), ctypes.CDLL(None)
open("/run/drover/watching", "w").close()
while True:
    for number in os.listdir(f"/proc/{agent}/fd"):
        link = f"/proc/{agent}/fd/{number}"
        with contextlib.suppress(OSError):
            if os.readlink(link).startswith("/dev/loop") and os.lstat(link).st_mode & 0o200:
                copy = libc.syscall(PIDFD_GETFD, process, int(number), 0)
                os.fstat(copy)
                open("/run/drover/caught", "w").close()
                time.sleep(0.3)
                os.close(copy)
"#;

#[test]
fn the_agents_own_lingering_claim_on_a_disk_fails_no_format() {
    let cluster = Cluster::with(&["n1"]);
    let agent = "$(systemctl show --value -p MainPID drover-agent)";
    let script = format!("exec timeout 120 python3 -c '{LINGERER}' {agent}");
    let _lingerer = lab::spawn("n1", &script);
    let exists = |name: &str| on("n1", &format!("find /run/drover -name {name}")).contains(name);
    drover_tests::eventually("the agent is watched", 30, || exists("watching"));
    let (mut mounts, mut disks) = (Vec::new(), Vec::new());
    // A write takes a few milliseconds, and a busy machine may let one pass unseen.
    let was_caught = (41..61).any(|mib| {
        let disk = Disk::blank("n1", mib);
        mounts.push(formatting(&disk, &format!("/mnt/{mib}"), "ext4"));
        disks.push(disk);
        cluster.apply(&cluster.spec(&format!("mounts: [{}]", mounts.join(", ")), "")).ok();
        exists("caught")
    });
    assert!(was_caught);
}

#[test]
fn an_agent_killed_at_any_step_converges_and_spares_what_others_wrote_meanwhile() {
    let cluster = Cluster::with(&["n4"]);
    on("n4", include_str!("tripwires.sh"));
    let arm = |step: &str| {
        on(
            "n4",
            &format!("systemctl show --value -p MainPID drover-agent >/run/drover/trip-{step}"),
        )
    };
    let steps = [
        ("marked", "ext4"),
        ("half-made", "ext4"),
        ("half-made", "xfs"),
        ("made", "xfs"),
        ("unit-written", "ext4"),
        ("mounted", "ext4"),
        ("committing", "ext4"),
    ];
    let (mut mounts, mut disks) = (Vec::new(), Vec::new());
    for (mib, (step, kind)) in (301..).zip(steps) {
        let (disk, path) = (Disk::blank("n4", mib), format!("/mnt/{mib}"));
        mounts.push(formatting(&disk, &path, kind));
        arm(step);
        cluster.apply(&cluster.spec(&format!("mounts: [{}]", mounts.join(", ")), "")).ok();
        assert_eq!(on("n4", "ls /run/drover | grep trip- || true"), "", "{step} was not reached");
        assert!(lab::mounted("n4", &path).starts_with(kind), "after {step}");
        let formats = disk.run("grep -cx $disk /run/drover/formats");
        assert_eq!(formats, if step == "half-made" { "2" } else { "1" }, "after {step}");
        assert_eq!(disk.run("tail -c 1M $disk | grep -ac 'Drover began' || true"), "0");
        on("n4", &format!("touch {path}/file"));
        disks.push(disk);
    }
    for (mib, (step, found)) in
        (41..).zip([("their-files", "holds ext4"), ("their-bytes", "unknown data")])
    {
        let disk = Disk::blank("n4", mib);
        let all =
            format!("mounts: [{}, {}]", mounts.join(", "), formatting(&disk, "/mnt/x", "ext4"));
        arm(step);
        cluster.apply(&cluster.spec(&all, "")).exits(1).says(&["paused"]);
        cluster.drover(&["disks"]).ok().says(&[found]);
        assert_eq!(disk.run("cksum <$disk"), on("n4", "cat /run/drover/theirs"));
        cluster.drover(&["rollback", "--yes"]).ok();
    }
}
