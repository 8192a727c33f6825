//! The lab's machines, seen from the inside.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::{Background, Ran, binary, run};

/// Those that a lab starts with.
pub const MACHINES: [&str; 6] = ["cp", "n1", "n2", "n3", "n4", "n5"];

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

#[track_caller]
pub fn lab(arguments: &[&str]) -> Ran {
    run(Command::new(repository("tests/lab/lab")).args(arguments), "")
}

/// Of the lab's state.
pub fn folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| lab(&["dir"]).line().into());
    &FOLDER
}

/// Those that the lab did not start with, on or off, sorted.
pub fn added_machines() -> Vec<String> {
    let entries = std::fs::read_dir(folder().join("machines")).unwrap().flatten();
    let mut names = Vec::from_iter(entries.map(|it| it.file_name().into_string().unwrap()));
    names.retain(|it| !MACHINES.contains(&it.as_str()));
    names.sort();
    names
}

pub fn remove_added_machines() {
    added_machines().iter().for_each(|it| drop(lab(&["scrap", it]).ok()));
    drop(std::fs::remove_dir_all(folder().join("made")));
    let others = format!("kubernetes.io/hostname notin ({})", MACHINES.join(","));
    run(Command::new("kubectl").args(["delete", "nodes", "--selector", &others]), "").ok();
}

/// Boots a new machine, which cloud-init sets up.
#[track_caller]
pub fn launch(machine: &str, octet: &str, user_data: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, user_data).unwrap();
    let mut lab = Command::new(repository("tests/lab/lab"));
    run(lab.args(["launch", machine, octet]).env("DROVER_LAB_USER_DATA", file.path()), "").ok();
}

pub fn add_with_containerd_1_6(machine: &str, octet: &str) {
    let mut lab = Command::new(repository("tests/lab/lab"));
    run(lab.args(["add", machine, octet]).env("DROVER_LAB_CONTAINERD", "1.6"), "").ok();
}

pub fn spawn(machine: &str, script: &str) -> Background {
    Background::start(
        Command::new(repository("tests/lab/lab")).args(["exec", machine, "bash", "-ec", script]),
        "",
    )
}

#[track_caller]
pub fn try_on(machine: &str, script: &str) -> Ran {
    spawn(machine, script).wait()
}

#[track_caller]
pub fn on(machine: &str, script: &str) -> String {
    try_on(machine, script).line()
}

#[track_caller]
pub fn install_agent(machines: &[&str]) {
    let agent = std::env::var_os("DROVER_AGENT").map_or_else(|| binary("drover-agent"), Into::into);
    run(Command::new(repository("tests/lab/install-agent")).arg(agent).args(machines), "").ok();
}

/// Leaves the packages in the machine's `/root/packages`. `options` are for `packaging/build`.
#[track_caller]
pub fn bring_packages(machine: &str, options: &[&str]) {
    let mut command = Command::new(repository("tests/lab/bring-packages"));
    run(command.arg(binary("drover").parent().unwrap()).arg(machine).args(options), "").ok();
}

/// Changes with every start of the kubelet.
#[track_caller]
pub fn invocation(machine: &str) -> String {
    on(machine, "systemctl show --value --property InvocationID kubelet")
}

#[track_caller]
pub fn invocations(machines: &[&str]) -> Vec<String> {
    machines.iter().map(|machine| invocation(machine)).collect()
}

/// Empty while no kubelet runs.
pub fn kubelet_arguments(machine: &str) -> Vec<String> {
    let ran =
        try_on(machine, "cat /proc/$(systemctl show --value --property MainPID kubelet)/cmdline");
    ran.stdout.split_terminator('\0').map(str::to_owned).collect()
}

pub fn runs_with(machine: &str, argument: &str) -> bool {
    kubelet_arguments(machine).iter().any(|it| it == argument)
}

/// When the kubelet last started, in microseconds on a clock that all machines share.
#[track_caller]
pub fn kubelet_started(machine: &str) -> u64 {
    on(machine, "systemctl show --value --property ExecMainStartTimestampMonotonic kubelet")
        .parse()
        .unwrap()
}

/// From the machine's own mount table: type and options, or empty.
pub fn mounted(machine: &str, path: &str) -> String {
    try_on(machine, &format!("findmnt --noheadings --output FSTYPE,OPTIONS --mountpoint '{path}'"))
        .stdout
        .trim()
        .to_owned()
}

/// Empty while the machine is off.
pub fn boot_id(machine: &str) -> String {
    try_on(machine, "cat /proc/sys/kernel/random/boot_id").stdout
}
