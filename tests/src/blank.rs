//! Machines with an agent and no cluster, in a lab that `tests/run-in-lab --blank` has started.

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;

use crate::lab::{self, lab};
use crate::{Coordinator, eventually};

pub struct Blank {
    coordinator: Coordinator,
    pub machines: Vec<String>,
}

pub fn folder() -> PathBuf {
    lab(&["dir"]).line().into()
}

/// The release that the machines have, and the one to upgrade to.
pub fn releases() -> [String; 2] {
    let text = std::fs::read_to_string(folder().join("releases"));
    let text =
        text.expect("this needs a blank lab; run it with `make test` or tests/run-in-lab --blank");
    text.trim().split_once(' ').map(|(first, next)| [first.into(), next.into()]).unwrap()
}

/// From 10.77.0.10 on. Control planes have names that start with `c`.
pub fn add_machines(names: &[&str]) {
    std::thread::scope(|scope| {
        for (octet, name) in (10..).zip(names) {
            scope.spawn(move || {
                lab(&["add", name, &octet.to_string()]).ok();
                lab(&["stock", name, &releases()[0]]).ok();
            });
        }
    });
}

impl Blank {
    pub fn enrolled(names: &[&str]) -> Blank {
        add_machines(names);
        Blank::of(names)
    }

    /// For machines that are there already.
    pub fn of(names: &[&str]) -> Blank {
        let coordinator = Coordinator::start("10.77.0.1", &["--metrics-listen", "127.0.0.1:0"]);
        let mut blank = Blank { coordinator, machines: Vec::new() };
        blank.enroll(names);
        blank
    }

    pub fn enroll(&mut self, names: &[&str]) {
        lab::install_agent(names);
        for name in names {
            let token = self.token(&["--node", name]);
            lab::on(name, &format!("drover-agent join --server {} --token {token}", self.address));
            self.machines.push((*name).into());
        }
        self.await_connected();
    }

    #[track_caller]
    pub fn await_connected(&self) {
        eventually("the agents are connected", 90, || {
            self.machines.iter().all(|it| self.node(it)["connected"] == true)
        });
    }

    /// With what the lab's machines need. `section` is more lines for `kubernetes`, at the margin.
    pub fn spec(release: &str, api_server: &str, section: &str) -> String {
        let binds = "binds: ['/var/lib/releases:/releases:ro']";
        let section: String = section.lines().map(|line| format!("  {line}\n")).collect();
        format!(
            "apiVersion: drover/v1
kind: Cluster
name: lab
rollout: {{soak: 0s}}
defaults:
  kubelet:
    config:
      cgroupDriver: cgroupfs
      failSwapOn: false
      syncFrequency: 2s
      imageGCHighThresholdPercent: 100
      evictionHard: {{nodefs.available: 0%, imagefs.available: 0%, nodefs.inodesFree: 0%, imagefs.inodesFree: 0%}}
pools:
  - {{name: control, roles: [control-plane, etcd], match: {{names: ['c*']}}, provision: {{ignorePreflightErrors: all}}}}
  - {{name: workers, match: {{names: ['w*']}}, provision: {{ignorePreflightErrors: all}}}}
kubernetes:
  version: {release}
  imageRepository: lab.invalid
  coreDNS: false
  apiServer: {{{binds}, args: {{shutdown-watch-termination-grace-period: 1s, {api_server}}}}}
  controllerManager: {{{binds}}}
  scheduler: {{{binds}}}
{section}"
        )
    }

    /// From now on, `kubectl` has what `drover kubeconfig` gives.
    pub fn fetch_kubeconfig(&self) {
        std::fs::write(folder().join("admin.conf"), self.drover(&["kubeconfig"]).ok().stdout)
            .unwrap();
    }
}

impl Deref for Blank {
    type Target = Coordinator;

    fn deref(&self) -> &Coordinator {
        &self.coordinator
    }
}

impl DerefMut for Blank {
    fn deref_mut(&mut self) -> &mut Coordinator {
        &mut self.coordinator
    }
}

impl Drop for Blank {
    fn drop(&mut self) {
        for name in self.machines.iter().filter(|_| std::thread::panicking()) {
            let log = lab::try_on(
                name,
                "journalctl --unit drover-agent --unit drover-vip --lines 15 --output short-iso",
            );
            eprintln!("--- {name}\n{}", log.text());
        }
    }
}
