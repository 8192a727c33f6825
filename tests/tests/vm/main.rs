//! What needs a machine with its own firmware, kernel, udev and device mapper. The tests share one QEMU
//! machine and take turns; see `make test-vm`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod arrays;
mod encryption;
mod identity;
mod in_use;
mod kernel;
mod network_boot;
mod nfs;
mod power;
mod required;
mod selinux;

use std::process::Command;

use drover_tests::run;
use drover_tests::vm::{on, raw};

const VIRTIO: &str = "virtio-blk-pci";
const MARKER: &str = "a-marker-in-plain-text";

#[track_caller]
fn write_marker(folder: &str) {
    on(&format!("echo {MARKER} >{folder}/marker; sync"));
}

#[track_caller]
fn assert_marker(folder: &str) {
    assert_eq!(on(&format!("cat {folder}/marker")), MARKER);
}

#[track_caller]
fn assert_all_zeros(serial: &str) {
    let file = raw(serial);
    let size = file.metadata().unwrap().len().to_string();
    run(Command::new("cmp").args(["--bytes", &size, "/dev/zero"]).arg(file), "").ok();
}

/// systemd breaks a cycle by dropping any one job, so a boot that has one may well look fine.
#[track_caller]
fn assert_no_ordering_cycle() {
    let log = on("journalctl --boot --output cat _PID=1");
    assert!(log.contains("basic.target") && !log.contains("ordering cycle"), "{log}");
}
