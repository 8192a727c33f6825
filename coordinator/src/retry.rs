//! When work that failed is tried again. A long wait is for a cause that lasts, and must not outlive it.

use crate::fleet::Fleet;

/// What an attempt starts from.
#[derive(Clone, Copy)]
pub struct Circumstances {
    pub revision: u64,
    api_is_out: bool,
}

impl Circumstances {
    pub fn of(fleet: &Fleet) -> Circumstances {
        Circumstances { revision: fleet.rollout.revision, api_is_out: fleet.outage().is_some() }
    }

    /// Whether an attempt that failed `before` may well succeed now.
    pub fn improve_on(self, before: Circumstances) -> bool {
        self.revision != before.revision || (before.api_is_out && !self.api_is_out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_ends_with_a_new_revision_or_with_the_outage_that_began_it() {
        let at = |revision, api_is_out| Circumstances { revision, api_is_out };
        assert!(at(1, false).improve_on(at(1, true)));
        assert!(at(2, true).improve_on(at(1, true)));
        assert!(at(2, false).improve_on(at(1, false)));
        assert!(!at(1, true).improve_on(at(1, true)));
        assert!(!at(1, true).improve_on(at(1, false)));
        assert!(!at(1, false).improve_on(at(1, false)));
    }
}
