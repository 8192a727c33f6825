//! A `kubeadm upgrade` that someone runs by hand writes the manifests without Drover's settings.
//!
//! The component is restarting anyway, so they go back in at once and need no slot. An API server that waited
//! for a repair could read no encrypted Secret, and would write new ones in the clear.

use std::mem::MaybeUninit;
use std::path::Path;
use std::sync::Mutex;
use std::thread::JoinHandle;

use drover_proto::durable;
use drover_proto::text::error_chain;
use rustix::fs::inotify::{self, CreateFlags, Reader, WatchFlags};
use rustix::io::Errno;

use crate::parts::control_plane::drift;
use crate::parts::record::read_installed;
use crate::sys::error::HostError;
use crate::sys::kubeadm::manifest::FOLDER;
use crate::sys::reading::value;

#[derive(Default)]
pub struct HandUpgrades(Mutex<Option<JoinHandle<rustix::io::Result<()>>>>);

impl HandUpgrades {
    /// The folder comes with the join, and may be made anew.
    pub fn watch(&self) {
        if let Ok(mut watcher) = self.0.lock()
            && watcher.as_ref().is_none_or(JoinHandle::is_finished)
            && Path::new(FOLDER).exists()
        {
            *watcher = std::thread::Builder::new().spawn(follow).ok();
        }
    }
}

fn follow() -> rustix::io::Result<()> {
    let events = inotify::init(CreateFlags::CLOEXEC)?;
    inotify::add_watch(&events, FOLDER, WatchFlags::MOVED_TO | WatchFlags::CLOSE_WRITE)?;
    let mut buffer = [MaybeUninit::uninit(); 1024];
    let mut reader = Reader::new(&events, &mut buffer);
    loop {
        match reader.next() {
            Ok(event) if event.events().contains(inotify::ReadFlags::IGNORED) => return Ok(()),
            Ok(_) if is_under_way() => {
                restore().unwrap_or_else(|it| log::error!("{}", error_chain(&it)))
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error),
        }
    }
}

fn is_under_way() -> bool {
    durable::children(Path::new("/proc")).any(|it| is_by_hand(&value(it.join("cmdline"))))
}

/// Drover's own upgrade has its patches in `/run`.
fn is_by_hand(command: &str) -> bool {
    let mut words = command.split('\0');
    words.next().is_some_and(|it| Path::new(it).ends_with("kubeadm"))
        && words.any(|it| it == "upgrade")
        && !command.contains("/run/drover/")
}

fn restore() -> Result<(), HostError> {
    for (component, manifest) in drift::outdated(&read_installed()?)? {
        log::warn!(
            "kubeadm has written {} without Drover's settings, which go back in",
            component.name()
        );
        manifest.write(component)?;
    }
    Ok(())
}
