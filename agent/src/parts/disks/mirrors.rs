//! Notes which members of each mounted mirror have all of its data, as soon as that changes. The half
//! that has dropped out cannot tell that it has, so the check at the next boot goes by this note.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Arc, Mutex, Once, PoisonError};

use drover_proto::durable::FileError;
use drover_proto::text::error_chain;
use drover_spec::ChosenDisk;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use crate::sys::device::{Device, number_of};
use crate::sys::disk_identity;
use crate::sys::mount_table::Table;
use crate::sys::raid::{Array, Health};

/// By path, each mirror as it was last seen, and what was mounted there then.
type Watched = BTreeMap<String, (ChosenDisk, Array, String)>;

pub struct Mirrors {
    watched: Arc<Mutex<Watched>>,
    thread: Once,
}

impl Default for Mirrors {
    fn default() -> Mirrors {
        Mirrors { watched: Arc::default(), thread: Once::new() }
    }
}

impl Mirrors {
    pub fn watch(&self, record: &ChosenDisk, array: &Array) -> Result<(), FileError> {
        let mut watched = self.watched.lock().unwrap_or_else(PoisonError::into_inner);
        watched.extend(
            mounted_at(&record.mount)
                .map(|it| (record.mount.clone(), (record.clone(), array.clone(), it))),
        );
        let shared = self.watched.clone();
        // Repairs come too seldom, and not at all during a trial or a hold.
        self.thread.call_once(|| drop(std::thread::spawn(move || follow_the_kernel(&shared))));
        note(&mut watched)
    }
}

fn mounted_at(path: &str) -> Option<String> {
    number_of(&Table::read().ok()?.at(path)?.source)
}

fn note(watched: &mut Watched) -> Result<(), FileError> {
    watched.retain(|path, (.., device)| mounted_at(path).as_ref() == Some(device));
    let devices = Device::all();
    for (record, array, _) in watched.values() {
        let now = array.read_again();
        let whole = devices.iter().filter(|it| now.health_of(&it.name) == Some(Health::InSync));
        disk_identity::note_up_to_date(
            &record.uuid,
            &Vec::from_iter(whole.map(|it| it.id.name(""))),
        )?;
    }
    Ok(())
}

/// The file wakes a reader for any event of an array since it was opened.
fn follow_the_kernel(watched: &Mutex<Watched>) {
    while let Ok(events) = File::open("/proc/mdstat") {
        if let Err(error) = note(&mut watched.lock().unwrap_or_else(PoisonError::into_inner)) {
            log::warn!("{}", error_chain(&error));
        }
        if retry_on_intr(|| poll(&mut [PollFd::new(&events, PollFlags::PRI)], None)).is_err() {
            return;
        }
    }
}
