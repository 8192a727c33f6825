//! A manager of the network that restarts may delete the routes and rules of the pods' plug-in. New pods then
//! work, and running ones are cut off.

use std::collections::BTreeSet;

use tokio::process::Command;

use crate::sys::program;
use crate::sys::systemd::Systemd;

const MANAGERS: [&str; 3] =
    ["NetworkManager.service", "networking.service", "systemd-networkd.service"];

pub struct Routes {
    runs: Vec<String>,
    lines: BTreeSet<String>,
}

impl Routes {
    pub async fn read(systemd: &Systemd) -> Routes {
        let runs = runs(systemd).await;
        Routes { lines: if runs.is_empty() { BTreeSet::new() } else { lines().await }, runs }
    }

    /// Routes also go with their pods, so only a restart of a manager makes that a loss.
    pub async fn lost_since(&self, systemd: &Systemd) -> Option<&String> {
        if self.runs == runs(systemd).await {
            return None;
        }
        let now = lines().await;
        self.lines.iter().find(|it| !now.contains(*it))
    }
}

async fn runs(systemd: &Systemd) -> Vec<String> {
    let mut runs = Vec::new();
    for manager in MANAGERS {
        runs.extend(systemd.unit(manager).await.ok().flatten().map(|it| it.invocation));
    }
    runs
}

async fn lines() -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for family in ["-4", "-6"] {
        for what in [&["rule"][..], &["route", "show", "table", "all"]] {
            let listing = program::stdout(Command::new("ip").arg(family).args(what)).await;
            // A route that a router has announced counts its time down.
            let lasting = |line: &str| line.split(" expires ").next().map(String::from);
            lines.extend(listing.unwrap_or_default().lines().filter_map(lasting));
        }
    }
    lines
}
