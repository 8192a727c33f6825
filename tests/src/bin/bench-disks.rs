//! `make bench`: eight blank disks, by Drover and by hand, in one run.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::time::Instant;

use drover_tests::Cluster;
use drover_tests::disk::Disk;
use drover_tests::lab::on;

const DISKS: usize = 8;
const ROUNDS: usize = 5;
const WITHOUT_PODS: &str = "proof: {skip: [pod]}";
const GIB: u32 = 500;

fn blank_disks() -> Vec<Disk> {
    (0..DISKS).map(|_| Disk::blank("n1", GIB << 10)).collect()
}

/// Timed on the node, so that getting there costs nothing.
fn by_hand(kind: &str) -> f64 {
    let disks = blank_disks();
    let devices = disks.iter().map(|disk| &*disk.device).collect::<Vec<_>>().join(" ");
    let script = format!(
        "TIMEFORMAT=%R; {{ time for disk in {devices}; do mkfs.{kind} -q $disk; done; }} 2>&1"
    );
    on("n1", &script).parse().unwrap()
}

/// From starting `drover apply` until it ends, with the mounts confirmed and the volumes published.
fn by_drover(kind: &str, rollout: &str) -> f64 {
    let (cluster, disks) = (Cluster::with(&["n1"]), blank_disks());
    let mount =
        format!("path: /mnt/d, disk: {{{}, each: true}}, format: {kind}", disks[0].selector());
    let spec =
        cluster.spec(&format!("mounts: [{{{mount}, publish: {{storageClass: local}}}}]"), rollout);
    let began = Instant::now();
    cluster.apply(&spec).ok();
    let seconds = began.elapsed().as_secs_f64();
    assert_eq!(drover_tests::disk::volumes().len(), DISKS);
    cluster.apply(&cluster.spec("", WITHOUT_PODS)).ok();
    seconds
}

fn main() {
    println!("{DISKS} blank disks of {GIB} GiB, {ROUNDS} rounds: median seconds (least to most)");
    for kind in ["ext4", "xfs"] {
        let round = |_| [by_hand(kind), by_drover(kind, ""), by_drover(kind, WITHOUT_PODS)];
        let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
        let [hand, drover, unproved] = [0, 1, 2].map(|contender| {
            let mut times: Vec<_> = rounds.iter().map(|it| it[contender]).collect();
            times.sort_by(f64::total_cmp);
            (times[ROUNDS / 2], times[0], times[ROUNDS - 1])
        });
        for (name, (median, least, most)) in
            [("mkfs by hand", hand), ("drover apply", drover), ("no proof pods", unproved)]
        {
            let ratio = median / hand.0;
            println!("{kind:5} {name:14} {median:6.2} ({least:.2} to {most:.2}) {ratio:6.2}x");
        }
    }
}
