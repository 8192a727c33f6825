//! What the person is told.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use drover_spec::text::printable;
use drover_spec::{Location, MAX_PROBLEMS};

use crate::value::Place;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remark {
    /// The first place that it applies to.
    pub location: Option<Location>,
    pub other_places: usize,
    pub text: String,
    /// It is a reason why nothing was imported.
    pub is_error: bool,
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.location, self.other_places) {
            (None, _) => f.write_str(&self.text),
            (Some(location), 0) => write!(f, "{location}: {}", self.text),
            (Some(location), more) => write!(f, "{location} and {more} more: {}", self.text),
        }
    }
}

/// By text, so that what 5,000 nodes have in common is said once.
#[derive(Default)]
struct Remarks(RefCell<BTreeMap<String, BTreeSet<Place>>>);

impl Remarks {
    fn add(&self, place: Option<&Place>, text: String) {
        self.0.borrow_mut().entry(text).or_default().extend(place.cloned());
    }

    fn in_file_order(&self, is_error: bool) -> Vec<Remark> {
        let all = self.0.borrow();
        let mut all: Vec<_> = all.iter().collect();
        all.sort_by_key(|(_, places)| (places.is_empty(), places.first()));
        let remark = |(text, places): (&String, &BTreeSet<Place>)| Remark {
            location: places
                .first()
                .map(|it| Location { file: it.file.to_string(), line: it.line }),
            other_places: places.len().saturating_sub(1),
            text: printable(text),
            is_error,
        };
        all.into_iter().map(remark).collect()
    }
}

#[derive(Default)]
pub struct Report {
    notes: Remarks,
    refusals: Remarks,
}

impl Report {
    pub fn note<'p>(&self, place: impl Into<Option<&'p Place>>, text: impl Into<String>) {
        self.notes.add(place.into(), text.into());
    }

    pub fn refuse<'p>(&self, place: impl Into<Option<&'p Place>>, text: impl Into<String>) {
        if self.refusals.0.borrow().len() < MAX_PROBLEMS {
            self.refusals.add(place.into(), text.into());
        }
    }

    pub fn has_refused(&self) -> bool {
        !self.refusals.0.borrow().is_empty()
    }

    pub fn verdict(&self) -> Result<(), Vec<Remark>> {
        if self.has_refused() { Err(self.refusals.in_file_order(true)) } else { Ok(()) }
    }

    pub fn notes(&self) -> Vec<Remark> {
        self.notes.in_file_order(false)
    }
}
