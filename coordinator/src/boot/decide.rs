//! Who a machine is, and what it may boot. No I/O.

use std::collections::BTreeMap;

use drover_engine::Time;
use drover_spec::{Cluster, Digest, Mac, Serial};
use serde::{Deserialize, Serialize};

/// What is stored under a node's name for network boot. It outlives the node's own record.
/// Names change, so `installed` is also stored under each of [`hardware_keys`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Machine {
    /// Its address and its pool, from `drover node approve`.
    pub approved: Option<(Mac, String)>,
    /// Set once an installer has its seed, since the machine reboots before it enrolls.
    pub installed: bool,
    /// Its last seed was for an image that runs from memory.
    pub ran_diskless: bool,
    /// From `drover node approve`: it counts only while the machine is not installed.
    pub install_until: Option<Time>,
    pub reinstall_until: Option<Time>,
    /// The disk that the last request named for the installer.
    pub disk: Option<String>,
    /// The last one that it was given, which the next replaces.
    pub token: Option<Digest>,
}

#[derive(Clone, Debug)]
pub struct Claim {
    pub mac: Mac,
    pub serial: Option<Serial>,
    pub cpu: Cpu,
}

impl Claim {
    pub fn of(mac: Mac) -> Claim {
        Claim { mac, serial: None, cpu: Cpu::X86 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cpu {
    X86,
    Arm64,
}

impl Cpu {
    /// As `uname -m` prints it.
    pub fn machine(self) -> &'static str {
        match self {
            Cpu::X86 => "x86_64",
            Cpu::Arm64 => "aarch64",
        }
    }
}

/// No node's name has a colon.
pub fn hardware_keys(mac: Option<Mac>, serial: Option<&Serial>) -> impl Iterator<Item = String> {
    mac.map(|it| format!("mac:{it}")).into_iter().chain(serial.map(|it| format!("serial:{it}")))
}

pub enum Identity<'a> {
    Known {
        name: &'a str,
        pool: &'a str,
    },
    Unknown,
    /// Its MAC address is one node's, and its serial number another's.
    Both(&'a str, &'a str),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Boot {
        replace: bool,
    },
    Disk,
    /// Drover knows of no system on it, and nobody has asked for one.
    Unrequested,
    /// It has no system of its own, and its name is taken by its last boot.
    StillEnrolled,
}

pub fn identify<'a>(
    spec: Option<&'a Cluster>,
    machines: &'a BTreeMap<String, Machine>,
    claim: &Claim,
) -> Identity<'a> {
    let claimed = claim.serial.as_ref().filter(|it| !it.is_placeholder());
    let mut listed = spec.into_iter().flat_map(Cluster::machines).filter(|(_, _, mac, serial)| {
        *mac == Some(claim.mac) || (serial.is_some() && *serial == claimed)
    });
    match (listed.next(), listed.next()) {
        (Some((_, first, ..)), Some((_, second, ..))) => Identity::Both(first, second),
        (Some((pool, name, ..)), None) => Identity::Known { name, pool: &pool.name },
        (None, _) => (machines.iter())
            .find_map(|(name, machine)| {
                let (_, pool) = machine.approved.as_ref().filter(|(mac, _)| *mac == claim.mac)?;
                Some(Identity::Known { name, pool })
            })
            .unwrap_or(Identity::Unknown),
    }
}

pub fn verdict(machine: &Machine, enrolled: bool, diskless: bool, now: Time) -> Verdict {
    match (enrolled, diskless) {
        _ if machine.reinstall_until.is_some_and(|until| now < until) => {
            Verdict::Boot { replace: true }
        }
        (true, true) if machine.ran_diskless => Verdict::StillEnrolled,
        (true, _) => Verdict::Disk,
        (false, false) if machine.installed => Verdict::Disk,
        // An image that runs from memory erases nothing.
        (false, _) if diskless || machine.install_until.is_some_and(|until| now < until) => {
            Verdict::Boot { replace: false }
        }
        (false, _) => Verdict::Unrequested,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forgotten_request_to_reinstall_lapses() {
        let machine = Machine { reinstall_until: Some(Time(10)), ..Machine::default() };
        assert_eq!(verdict(&machine, true, false, Time(9)), Verdict::Boot { replace: true });
        assert_eq!(verdict(&machine, true, false, Time(10)), Verdict::Disk);
    }

    #[test]
    fn an_approval_lapses_too_and_never_reaches_a_machine_that_has_enrolled_since() {
        let machine = Machine { install_until: Some(Time(10)), ..Machine::default() };
        assert_eq!(verdict(&machine, false, false, Time(9)), Verdict::Boot { replace: false });
        assert_eq!(verdict(&machine, true, false, Time(9)), Verdict::Disk);
        assert_eq!(verdict(&machine, false, false, Time(10)), Verdict::Unrequested);
    }
}
