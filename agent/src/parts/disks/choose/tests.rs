use drover_spec::{DiskId, Hardware, Placement, Source};

use super::*;
use crate::sys::device::Device;

fn config(mounts: &str) -> NodeConfig {
    let text = format!(
        "{{apiVersion: drover/v1, kind: Cluster, name: a, pools: [{{name: a, mounts: [{mounts}]}}]}}"
    );
    let loaded = drover_spec::load(&[Source { name: "a".into(), text }]).unwrap();
    loaded.cluster.config(Placement { pool: 0, listed: None })
}

fn disk(serial: &str, contents: Contents) -> Disk {
    let hardware = Hardware { serial: serial.into(), size: 1 << 30, ..Hardware::default() };
    let id = DiskId::hardware(serial).unwrap_or(DiskId::KernelName("vdb".into()));
    let device = Device {
        name: "vdb".into(),
        id,
        hardware,
        ids: Vec::from_iter(DiskId::hardware(serial)),
        unique: String::new(),
    };
    Disk {
        device,
        contents,
        in_use: None,
        doubt: None,
        was_made_here: true,
        array: None,
        group: None,
    }
}

fn ext4(uuid: &str, label: &str) -> Contents {
    Contents::Filesystem { kind: "ext4".into(), uuid: uuid.into(), label: label.into() }
}

fn names(choice: &Choice) -> Vec<String> {
    choice.disks.iter().map(|disk| format!("{} {}", disk.mount, disk.name())).collect()
}

/// `mounts` in force, on these disks.
fn in_force(mounts: &str, disks: &[Disk]) -> NodeConfig {
    let choice = choose(&NodeConfig::default(), &config(mounts), disks);
    assert_eq!(choice.problems, [""; 0]);
    config(mounts).with_disks(&choice.disks)
}

const ONE: &str = "{path: /mnt/a, disk: {minSize: 1Gi}, format: ext4}";
const EACH: &str = "{path: /mnt/a, disk: {minSize: 1Gi, each: true}, format: ext4}";

#[test]
fn the_system_disk_is_never_chosen_and_does_not_make_a_selector_ambiguous() {
    let root = Disk { in_use: Some(Use::System("/".into())), ..disk("ROOT", Contents::Blank) };
    let both = [root, disk("A", Contents::Blank)];
    assert_eq!(names(&choose(&NodeConfig::default(), &config(EACH), &both)), ["/mnt/a A"]);
    assert_eq!(names(&choose(&NodeConfig::default(), &config(ONE), &both)), ["/mnt/a A"]);
    let alone = choose(&NodeConfig::default(), &config(ONE), &both[..1]);
    assert!(alone.disks.is_empty() && alone.problems[0].contains("system's own disk"));
}

#[test]
fn a_serial_gets_its_disk_before_a_selector_that_takes_any() {
    let mounts = format!("{EACH}, {{path: /mnt/z, disk: {{serial: A}}, format: xfs}}");
    let disks = [disk("A", Contents::Blank), disk("B", Contents::Blank)];
    let choice = choose(&NodeConfig::default(), &config(&mounts), &disks);
    assert_eq!(names(&choice), ["/mnt/z A", "/mnt/a B"]);
}

#[test]
fn a_chosen_disk_stays_chosen_when_it_is_missing_or_has_been_blanked() {
    let have = in_force(ONE, &[disk("A", ext4("a1", ""))]);
    for disks in [vec![disk("B", Contents::Blank)], vec![disk("A", Contents::Blank)]] {
        let choice = choose(&have, &have, &disks);
        assert_eq!(
            (&choice.disks, choice.formats.len(), choice.problems.len()),
            (&have.disks, 0, 0)
        );
    }
}

#[test]
fn a_new_selector_lets_go_only_of_a_disk_that_it_does_not_match() {
    let disks = [disk("A", ext4("a1", "")), disk("B", Contents::Blank)];
    let have = in_force(ONE, &disks[..1]);
    let after = |selector| {
        let want = config(&ONE.replace("minSize: 1Gi", selector)).with_disks(&have.disks);
        names(&choose(&have, &want, &disks))
    };
    assert_eq!([after("maxSize: 2Gi"), after("serial: B")], [["/mnt/a A"], ["/mnt/a B"]]);
}

#[test]
fn a_late_disk_with_someones_files_is_noted_and_not_taken() {
    let mut disks = vec![disk("A", ext4("a1", ""))];
    let have = in_force(EACH, &disks);
    disks.push(disk("OURS", ext4("b1", &format::label("/mnt/a"))));
    disks.push(disk("ELSEWHERE", ext4("c1", &format::label("/mnt/private"))));
    disks.push(disk("BACKUP", ext4("d1", "backup")));
    let choice = choose(&have, &have, &disks);
    assert_eq!(names(&choice), ["/mnt/a A", "/mnt/a OURS"]);
    assert!(choice.problems.is_empty() && choice.notes.iter().any(|it| it.contains("BACKUP")));
}

#[test]
fn a_retired_disk_is_not_chosen_again_even_if_it_reads_as_blank() {
    let mut have = in_force(ONE, &[disk("A", ext4("a1", ""))]);
    have.disks[0].retired = true;
    let choice = choose(&have, &have, &[disk("A", Contents::Blank), disk("B", Contents::Blank)]);
    assert_eq!(choice.formats, ["B (/dev/vdb, 1Gi) as ext4 for /mnt/a"]);
}

#[test]
fn only_the_very_disk_that_was_chosen_blank_and_still_is_gets_formatted() {
    let mut chosen = in_force(ONE, &[disk("A", Contents::Blank)]).disks.remove(0);
    chosen.uuid = "a1".into();
    let formats = |chosen: &ChosenDisk, disk| {
        matches!(preparation(chosen, &[disk]), Ok(Preparation::Format(_)))
    };
    assert!(formats(&chosen, disk("A", Contents::Blank)));
    assert!(formats(&chosen, disk("A", Contents::Unfinished { uuid: "a1".into() })));
    assert!(!formats(&chosen, disk("B", Contents::Blank)));
    assert!(!formats(&chosen, disk("A", ext4("a1", ""))));
    assert!(!formats(&chosen, disk("A", ext4("b1", ""))));
    assert!(!formats(&chosen, Disk { in_use: Some(Use::Swap), ..disk("A", Contents::Blank) }));
    chosen.origin = DiskOrigin::Foreign;
    assert!(!formats(&chosen, disk("A", Contents::Blank)));
}

#[test]
fn a_copied_or_hostile_uuid_is_refused() {
    for (second, words) in [("a1", "same UUID"), ("../x", "no UUID")] {
        let disks = [disk("A", ext4("a1", "")), disk("", ext4(second, ""))];
        let choice = choose(&NodeConfig::default(), &config(EACH), &disks);
        assert!(choice.problems[0].contains(words), "{:?}", choice.problems);
    }
}

#[test]
fn a_filesystem_from_elsewhere_needs_adopt_whatever_its_label() {
    let disks = [Disk { was_made_here: false, ..disk("A", ext4("a1", &format::label("/mnt/a"))) }];
    assert!(
        choose(&NodeConfig::default(), &config(ONE), &disks).problems[0].contains("adopt: true")
    );
    assert_eq!(in_force(&ONE.replace("ext4", "ext4, adopt: true"), &disks).disks.len(), 1);
}

#[test]
fn a_remote_or_removable_disk_is_chosen_only_by_name() {
    let disks = [
        Disk { doubt: Some("is removable".into()), ..disk("USB", Contents::Blank) },
        disk("A", Contents::Blank),
    ];
    let chosen = |mounts: &str, disks| choose(&NodeConfig::default(), &config(mounts), disks);
    assert_eq!(names(&chosen(EACH, &disks)), ["/mnt/a A"]);
    assert!(chosen(ONE, &disks[..1]).problems[0].contains("only its `serial`"));
    assert_eq!(names(&chosen(&ONE.replace("minSize: 1Gi", "serial: USB"), &disks)), ["/mnt/a USB"]);
}

#[test]
fn a_disk_stays_retired_when_the_coordinator_has_forgotten_that() {
    let disks = [disk("A", ext4("a1", ""))];
    let earlier = in_force(ONE, &disks);
    let mut have = earlier.clone();
    have.disks[0].retired = true;
    for forgetful in [earlier, config(ONE)] {
        assert_eq!(choose(&have, &forgetful, &disks).disks, have.disks);
    }
}

#[test]
fn a_blank_disk_with_no_serial_is_chosen_once() {
    let (disks, nothing) = ([disk("", Contents::Blank)], NodeConfig::default());
    let two = config(&format!("{ONE}, {}", ONE.replace("/mnt/a", "/mnt/b")));
    assert_eq!(names(&choose(&nothing, &two, &disks)), ["/mnt/a vdb"]);
    let mut planned = in_force(EACH, &disks);
    planned.disks[0].uuid = "a1".into();
    assert_eq!(choose(&nothing, &planned, &disks).disks, planned.disks);
}

const MIRROR: &str = "{path: /mnt/a, disk: {minSize: 1Gi, raid: 1}, format: ext4}";
const SCRATCH: &str =
    "{path: /mnt/a, disk: {minSize: 1Gi, raid: 0}, format: ext4, ephemeral: true}";

fn blank(serials: &[&str]) -> Vec<Disk> {
    serials.iter().map(|it| disk(it, Contents::Blank)).collect()
}

/// Like [`in_force`], with the UUIDs that the coordinator gives.
fn named(mounts: &str, disks: &[Disk]) -> NodeConfig {
    let mut have = in_force(mounts, disks);
    drover_spec::name_blank_disks(&mut have.disks, "seed");
    have.with_disks(&have.disks)
}

fn member(serial: &str, have: &NodeConfig) -> Disk {
    let array = have.disks[0].role.array().unwrap().into();
    disk(serial, Contents::Member { array, uuid: "a1".into() })
}

#[test]
fn an_array_is_refused_whole_for_one_disk_that_is_not_free() {
    let pods = Disk {
        in_use: Some(Use::Reserved("belongs to a volume".into())),
        ..disk("C", Contents::Blank)
    };
    for (disks, words) in [
        ([blank(&["A", "B"]), vec![pods]].concat(), "belongs to a volume"),
        ([blank(&["A", "B"]), vec![disk("C", ext4("c1", ""))]].concat(), "holds ext4"),
        (blank(&["A"]), "needs 2"),
        (blank(&["A", ""]), "no serial"),
    ] {
        let choice = choose(&NodeConfig::default(), &config(MIRROR), &disks);
        assert!(choice.problems.iter().any(|it| it.contains(words)), "{:?}", choice.problems);
    }
}

#[test]
fn a_mirror_takes_a_new_disk_only_for_one_that_is_retired() {
    let mut have = named(MIRROR, &blank(&["A", "B"]));
    let disks = [vec![member("A", &have)], blank(&["B", "C", "D"])].concat();
    assert_eq!(choose(&have, &have, &disks).formats, [""; 0]);
    have.disks.iter_mut().find(|it| it.name() == "B").unwrap().retired = true;
    assert_eq!(
        choose(&have, &have, &disks).formats,
        ["C (/dev/vdb, 1Gi) as a member of the array for /mnt/a"]
    );
}

#[test]
fn only_what_is_ephemeral_is_renewed_and_only_on_disks_like_its_own() {
    use renew::{Knowledge, Renewal, renewal};
    let renewed = |have: &NodeConfig, disks: &[Disk], knowledge| {
        let record = have.disks_of(&have.mounts[0]).next().unwrap();
        match renewal(have, record, disks, knowledge) {
            Ok(Renewal::Array(disks)) => {
                Vec::from_iter(disks.iter().map(|it| it.identity())).join(" ")
            }
            Ok(Renewal::Format(disk)) => disk.identity().into(),
            Ok(Renewal::NotNeeded) => "not needed".into(),
            Err(_) => "refused".into(),
        }
    };
    let have = named(SCRATCH, &blank(&["A", "B"]));
    let mut larger = disk("L", Contents::Blank);
    larger.device.hardware.size *= 2;
    let remote = Disk { doubt: Some("is remote".into()), ..disk("R", Contents::Blank) };
    for (disks, of_cluster, of_node) in [
        (blank(&["A", "B", "C"]), "A B", "A B"),
        (
            vec![member("A", &have), member("B", &have), disk("C", Contents::Blank)],
            "not needed",
            "not needed",
        ),
        (vec![member("A", &have), disk("C", Contents::Blank)], "A C", "refused"),
        (vec![member("A", &have), larger, remote, disk("F", ext4("f1", ""))], "refused", "refused"),
        ([blank(&["A", "C"]), vec![disk("B", ext4("b1", ""))]].concat(), "refused", "refused"),
    ] {
        assert_eq!(renewed(&have, &disks, Knowledge::OfCluster), of_cluster);
        assert_eq!(renewed(&have, &disks, Knowledge::OfNode), of_node);
    }
    let lasting = named(&SCRATCH.replace("true", "false"), &blank(&["A", "B"]));
    assert_eq!(renewed(&lasting, &blank(&["A", "B"]), Knowledge::OfCluster), "not needed");
}
