//! The processes of static pods, seen without the API server.
//!
//! A kubelet that has not reached an API server since it started ends no pod whose manifest has gone or
//! changed, and starts none in its place. Then Drover ends the process, and a restart makes the kubelet forget it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use drover_spec::kubernetes::Component;
use futures::future::try_join_all;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::time::sleep;

use super::manifest::Manifest;
use super::overlay::SETTINGS;
use crate::sys::error::HostError;
use crate::sys::names::KUBELET;
use crate::sys::systemd::{Action, Systemd};
use crate::sys::{http, reading};

/// A file's change reaches the kubelet by inotify, but a container's start is announced to nobody.
const POLL: Duration = Duration::from_millis(500);
/// From a container's first log line until its process must be there.
const START: Duration = Duration::from_secs(3);
/// The runtime makes the log before the process, and on a busy machine long before.
const SILENT_START: Duration = Duration::from_secs(30);
/// What the kubelet gives a process to end.
const GRACE: Duration = Duration::from_secs(30);
/// By then, a kubelet that acts on a new manifest has started its process.
const HANDOVER: Duration = Duration::from_secs(45);
/// By then, a kubelet that has just started has ended the pods that it does not know.
const STEADY: Duration = Duration::from_secs(15);
const PATIENCE: Duration = Duration::from_secs(240);
const LOGS: &str = "/var/log/pods";
const HEALTH_PATIENCE: Duration = Duration::from_secs(3);

struct Process {
    pid: Pid,
    /// The id of the overlay that it runs with.
    overlay: String,
}

fn running(component: Component) -> impl Iterator<Item = Process> {
    let host_network = fs::read_link("/proc/self/ns/net").ok();
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |process| {
        let pid = Pid::from_raw(process.file_name().to_str()?.parse().ok()?);
        let read = |name| {
            Some(String::from_utf8_lossy(&fs::read(process.path().join(name)).ok()?).into_owned())
        };
        // As kubeadm writes it, so that a workload's own etcd is not taken for the cluster's.
        let command =
            read("cmdline").filter(|it| it.split('\0').next() == Some(component.name()))?;
        let is_kubeadms = command.contains("=/etc/kubernetes/")
            && fs::read_link(process.path().join("ns/net")).ok() == host_network;
        let environment = read("environ").filter(|_| is_kubeadms)?;
        let overlay =
            environment.split('\0').find_map(|it| it.strip_prefix(SETTINGS)?.strip_prefix('='));
        Some(Process { pid, overlay: overlay.unwrap_or_default().into() })
    })
}

fn runs(component: Component, manifest: &Manifest) -> bool {
    let id = manifest.overlay().id();
    running(component).any(|it| it.overlay == id)
}

/// The newest log of each pod of `component`, with when it was last written.
fn logs(component: Component) -> Vec<(SystemTime, PathBuf)> {
    let start = format!("kube-system_{}-", component.name());
    let pods = fs::read_dir(LOGS).into_iter().flatten().flatten();
    let newest = |pod: fs::DirEntry| {
        let files = fs::read_dir(pod.path().join(component.name())).ok()?.flatten();
        files.filter_map(|it| Some((it.metadata().ok()?.modified().ok()?, it.path()))).max()
    };
    pods.filter(|it| it.file_name().to_string_lossy().starts_with(&start))
        .filter_map(newest)
        .collect()
}

pub async fn is_ready(component: Component, manifest: &Manifest) -> bool {
    match (runs(component, manifest), manifest.health_url()) {
        (true, Some(url)) => http::is_healthy(&url, HEALTH_PATIENCE).await,
        (runs, _) => runs,
    }
}

/// Returns once the new process is ready, or as soon as it has died.
pub async fn replace(component: Component, manifest: &Manifest) -> Result<(), HostError> {
    let began = SystemTime::now();
    let old_log = logs(component).into_iter().max().filter(|_| running(component).next().is_some());
    let old_pod = old_log.as_ref().and_then(|(_, log)| log.parent());
    manifest.write(component)?;
    let mut absent_since = None;
    while !is_ready(component, manifest).await {
        let is_new =
            |(written, log): &(SystemTime, PathBuf)| *written > began && log.parent() != old_pod;
        let new_log = logs(component).into_iter().filter(is_new).max();
        match new_log.filter(|_| !runs(component, manifest)) {
            None => absent_since = None,
            Some((_, log))
                if absent_since.get_or_insert_with(Instant::now).elapsed()
                    >= time_to_start(&log) =>
            {
                return Err(HostError::Refused(format!(
                    "{} died: {}",
                    component.name(),
                    last_words(&log)
                )));
            }
            Some(_) => {}
        }
        sleep(POLL).await;
    }
    Ok(())
}

fn time_to_start(log: &Path) -> Duration {
    if fs::metadata(log).is_ok_and(|it| it.len() > 0) { START } else { SILENT_START }
}

fn last_words(log: &Path) -> String {
    let tail = reading::last_lines(log, 400).unwrap_or_default();
    // Each line starts with a time, a stream and a tag.
    let lines: Vec<_> =
        tail.iter().filter_map(|it| it.splitn(4, ' ').nth(3)).map(str::trim).collect();
    // etcd prints its whole usage after the error.
    let of_flag =
        lines.iter().find(|it| it.starts_with("flag provided") || it.starts_with("invalid value"));
    let last = of_flag.or_else(|| lines.iter().rfind(|it| !it.is_empty()));
    last.map_or("it logged nothing".into(), |it| it.chars().take(400).collect())
}

pub async fn await_ready(component: Component, manifest: &Manifest) -> Result<(), HostError> {
    let is_in_time = within(PATIENCE, || is_ready(component, manifest)).await;
    is_in_time.then_some(()).ok_or_else(|| too_slow(component, "become ready"))
}

/// A kubelet of another release may see the pods as new, and replace each a moment after its own start.
pub async fn await_steady(component: Component, manifest: &Manifest) -> Result<(), HostError> {
    let began = Instant::now();
    let mut steady_since = began;
    let mut last = Vec::new();
    while steady_since.elapsed() < STEADY {
        if began.elapsed() > PATIENCE {
            return Err(too_slow(component, "stay ready"));
        }
        let processes = Vec::from_iter(running(component).map(|it| it.pid));
        if processes != last || !is_ready(component, manifest).await {
            steady_since = Instant::now();
        }
        last = processes;
        sleep(POLL).await;
    }
    Ok(())
}

/// For a manifest that has just been put back.
pub async fn bring_back(
    systemd: &Systemd,
    component: Component,
    manifest: &Manifest,
) -> Result<(), HostError> {
    let id = manifest.overlay().id();
    // An old process that is left over keeps the port, and would answer for the new one.
    let runs_alone = || async {
        let all: Vec<_> = running(component).collect();
        !all.is_empty() && all.iter().all(|it| it.overlay == id)
    };
    if !within(HANDOVER, runs_alone).await {
        log::warn!("the kubelet has not replaced {}, so it is restarted", component.name());
        end(component).await?;
        systemd.run(Action::Restart, KUBELET).await?;
    }
    await_ready(component, manifest).await
}

/// For a change that is not in the overlay. `old` comes back if `new` does not become ready.
pub async fn swap(
    systemd: &Systemd,
    component: Component,
    old: &Manifest,
    new: &Manifest,
) -> Result<(), HostError> {
    let start = async |manifest: &Manifest| {
        let before: Vec<_> = running(component).map(|it| it.pid).collect();
        manifest.write(component)?;
        let has_ended = || async { running(component).all(|it| !before.contains(&it.pid)) };
        if !within(HANDOVER, has_ended).await {
            end(component).await?;
            systemd.run(Action::Restart, KUBELET).await?;
        }
        await_ready(component, manifest).await
    };
    let outcome = start(new).await;
    if outcome.is_err() {
        start(old).await.unwrap_or_else(|error| log::error!("{error}"));
    }
    outcome
}

/// For manifests that have just been taken away.
pub async fn stop_all(systemd: &Systemd) -> Result<(), HostError> {
    // First, so that no kubelet is left that would start one again.
    systemd.run(Action::Restart, KUBELET).await?;
    try_join_all(Component::ALL.map(end)).await.map(drop)
}

pub async fn end(component: Component) -> Result<(), HostError> {
    for (signal, limit) in [(Signal::SIGTERM, GRACE), (Signal::SIGKILL, PATIENCE)] {
        // It may have ended meanwhile; any other failure shows in the wait.
        running(component).for_each(|it| _ = kill(it.pid, signal));
        if within(limit, || async { running(component).next().is_none() }).await {
            return Ok(());
        }
    }
    Err(too_slow(component, "stop"))
}

/// Whether it came to hold in time.
async fn within<F: Future<Output = bool>>(limit: Duration, holds: impl Fn() -> F) -> bool {
    let began = Instant::now();
    while !holds().await {
        if began.elapsed() > limit {
            return false;
        }
        sleep(POLL).await;
    }
    true
}

fn too_slow(component: Component, verb: &str) -> HostError {
    let name = component.name();
    let seconds = PATIENCE.as_secs();
    HostError::Refused(format!("{name} did not {verb} in {seconds}s; its log is in {LOGS}"))
}
