//! The QEMU machine, enrolled with a new coordinator that has no Kubernetes access.

use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use serde_json::Value;

use crate::lab::repository;
use crate::{Coordinator, Ran, binary, eventually, run};

pub const NODE: &str = "vm";

/// Exists from the end of a test that left the machine clean to the start of the next.
const CLEAN: &str = "/root/clean";

/// One test has the machine at a time.
static TURN: Mutex<()> = Mutex::new(());

pub fn take_turn() -> MutexGuard<'static, ()> {
    let in_network = std::env::var_os("KUBECONFIG")
        .is_some_and(|path| Path::new(&path).starts_with(vm(&["dir"]).line()));
    assert!(in_network, "these tests need the QEMU machine; run them with `make test-vm`");
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

#[track_caller]
pub fn vm(arguments: &[&str]) -> Ran {
    run(Command::new(repository("tests/lab/vm")).args(arguments), "")
}

#[track_caller]
pub fn try_on(script: &str) -> Ran {
    vm(&["exec", "bash", "-eo", "pipefail", "-c", script])
}

#[track_caller]
pub fn on(script: &str) -> String {
    try_on(script).line()
}

#[track_caller]
pub fn holds(script: &str) -> bool {
    let ran = try_on(script);
    assert_ne!(ran.code, Some(255), "the machine does not answer: {}", ran.text());
    ran.code == Some(0)
}

/// Polls inside the machine, which has little time to spare for new shells.
#[track_caller]
pub fn wait_until(condition: &str) {
    on(&format!("until {condition}; do ((SECONDS < 120)); sleep 0.5; done"));
}

#[track_caller]
pub fn write(path: &str, text: &str) {
    let arguments = ["exec", "install", "-D", "/dev/stdin", path];
    run(Command::new(repository("tests/lab/vm")).args(arguments), text).ok();
}

/// The file behind a disk: what someone who took the disk away would see.
pub fn raw(serial: &str) -> PathBuf {
    Path::new(&vm(&["dir"]).line()).join(format!("disks/{serial}.raw"))
}

/// The disk's present device file, such as `/dev/vdb`.
#[track_caller]
pub fn device(serial: &str) -> String {
    let disks = on("lsblk --nodeps --noheadings --raw --output SERIAL,PATH");
    let found = disks.lines().find_map(|line| line.strip_prefix(serial)?.strip_prefix(' '));
    found.unwrap_or_else(|| panic!("there is no disk {serial} among:\n{disks}")).to_owned()
}

/// The filesystem's type and the serial of the disk under it, such as `xfs on A1`.
#[track_caller]
pub fn mounted(path: &str) -> String {
    on(&format!(
        "found=$(findmnt --noheadings --output FSTYPE,SOURCE --mountpoint '{path}'); set -- $found
         echo $1 on $(lsblk --inverse --noheadings --raw --output SERIAL $2)"
    ))
}

pub struct Machine {
    coordinator: Coordinator,
    disks: Vec<String>,
    began: Instant,
    _turn: MutexGuard<'static, ()>,
}

impl Machine {
    /// Its kubelet is dormant, so no change needs a drain.
    pub fn enrolled() -> Machine {
        let turn = take_turn();
        let began = Instant::now();
        if try_on(&format!("rm {CLEAN}")).code != Some(0) {
            // With no agent, it has not been used yet.
            if try_on("test ! -e /usr/bin/drover-agent").code != Some(0) {
                vm(&["renew"]).ok();
            }
            install_agent();
        }
        let coordinator = Coordinator::start("10.77.0.1", &[]);
        let machine = Machine { coordinator, disks: Vec::new(), began, _turn: turn };
        let token = machine.token(&["--node", NODE]);
        on(&format!("drover-agent join --server {} --token {token}", machine.address));
        machine.await_connected();
        machine
    }

    #[track_caller]
    pub fn await_connected(&self) {
        eventually("the agent is connected", 120, || self.node(NODE)["connected"] == true);
    }

    /// Each is a serial and a QEMU device.
    #[track_caller]
    pub fn plug_blank_disks(&mut self, size: &str, disks: &[(&str, &str)]) {
        for (serial, kind) in disks {
            vm(&["disk", serial, size, kind]).ok();
            vm(&["plug", serial]).ok();
            self.disks.push((*serial).to_owned());
        }
    }

    /// Also waits until udev has seen them.
    #[track_caller]
    pub fn add_disks(&mut self, size: &str, disks: &[(&str, &str)]) {
        self.plug_blank_disks(size, disks);
        let seen = disks.iter().map(|(serial, _)| format!("lsblk -dno SERIAL | grep -x {serial}"));
        wait_until(&seen.collect::<Vec<_>>().join(" && "));
        on("udevadm settle");
    }

    /// `mounts` is the inside of a YAML flow sequence.
    pub fn spec(mounts: &str) -> String {
        format!(
            "apiVersion: drover/v1\nkind: Cluster\nname: vm\nrollout: {{soak: 0s}}\n\
             pools:\n  - {{name: storage, nodes: [{NODE}], mounts: [{mounts}]}}\n"
        )
    }

    #[track_caller]
    pub fn mount(&self, mounts: &str) -> Ran {
        self.apply(&Machine::spec(mounts))
    }

    /// The disk's entry in `drover disks`.
    #[track_caller]
    pub fn disk(&self, serial: &str) -> Value {
        let disks = self.drover(&["disks", NODE, "-o", "json"]).json();
        let found = disks.as_array().unwrap().iter().find(|disk| disk["serial"] == serial);
        found.unwrap_or_else(|| panic!("{serial} is not among {disks:#}")).clone()
    }

    /// Whatever is mounted after this is systemd's work alone.
    #[track_caller]
    pub fn stop_drover(&mut self) {
        self.kill();
        on("systemctl disable --now --quiet drover-agent");
    }

    #[track_caller]
    pub fn start_drover(&mut self) {
        self.restart();
        on("systemctl enable --quiet --no-reload drover-agent; systemctl restart drover-agent");
        self.await_connected();
    }

    /// Cheaper than a new machine, and shows that Drover takes away all that it has set up.
    fn clean_up(&self) {
        self.mount("").ok();
        on("systemctl stop drover-agent; rm -rf /var/lib/drover-agent /etc/drover /run/drover");
        let left = on("findmnt --list --noheadings --output TARGET | grep ^/mnt/ || true
            find /dev/mapper -name 'drover-*'
            find /etc/systemd/system -name '*mnt-*' -o -name 'drover-*' ! -name drover-agent.service");
        assert_eq!(left, "", "an empty spec left these behind");
        on("mdadm --stop --scan");
        let plugged = on("lsblk --nodeps --noheadings --output SERIAL");
        for serial in plugged.lines().filter(|it| self.disks.iter().any(|own| own == it)) {
            vm(&["unplug", serial]).ok();
        }
        on(&format!("touch {CLEAN}"));
    }

    fn explain(&self) {
        let script = "lsblk --output NAME,SERIAL,FSTYPE,SIZE,MOUNTPOINTS; systemctl list-jobs
            journalctl --boot --lines 80 --output short-monotonic _PID=1 + SYSLOG_IDENTIFIER=drover-agent";
        eprintln!("--- machine\n{}", try_on(script).text());
    }
}

/// A binary from a host with a newer C library than the machine's takes that library along.
fn install_agent() {
    let copy = |from: &Path, to: &str| drop(vm(&["copy", from.to_str().unwrap(), to]).ok());
    let agent = binary("drover-agent");
    copy(&agent, "/usr/bin/drover-agent");
    copy(
        &repository("systemd/drover-agent.service"),
        "/usr/lib/systemd/system/drover-agent.service",
    );
    if holds("drover-agent --version") {
        return;
    }
    let needed = run(Command::new("ldd").arg(&agent), "").line();
    for library in needed.split_whitespace().filter(|word| word.starts_with('/')).map(Path::new) {
        copy(library, &format!("/opt/drover/{}", library.file_name().unwrap().display()));
    }
    on("mv /usr/bin/drover-agent /opt/drover/");
    write(
        "/usr/bin/drover-agent",
        "#!/bin/sh\nexec /opt/drover/ld-* --library-path /opt/drover /opt/drover/drover-agent \"$@\"\n",
    );
}

impl Deref for Machine {
    type Target = Coordinator;

    fn deref(&self) -> &Coordinator {
        &self.coordinator
    }
}

impl DerefMut for Machine {
    fn deref_mut(&mut self) -> &mut Coordinator {
        &mut self.coordinator
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.explain();
        } else {
            self.clean_up();
        }
        eprintln!("took {} s", self.began.elapsed().as_secs());
    }
}
