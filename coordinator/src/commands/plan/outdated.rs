//! Notices a spec that would undo a newer one by mistake.

use drover_proto::text::timestamp;
use drover_spec::Digest;

use crate::state::Fleet;
use crate::state::records::{Commit, Outcome, Revision};

/// Why this spec seems to come from before the revision in force, if it does.
pub fn refusal(
    fleet: &Fleet,
    meaning: Digest,
    commit: Option<&Commit>,
    author: &str,
) -> Option<String> {
    let stands = |it: &&Revision| !matches!(it.outcome, Outcome::RolledBack | Outcome::RollingBack);
    let mut applied = fleet.revisions().values().rev().filter(|it| it.purpose.is_none());
    let newest = applied.find(stands).filter(|it| it.meaning != meaning)?;
    let why = match commit.zip(newest.commit.as_ref()) {
        // It was made on top of that one, so whatever it takes back is meant.
        Some((ours, theirs)) if ours.follows(theirs) => return None,
        Some((ours, theirs)) if theirs.follows(ours) || ours.time < theirs.time => {
            format!(
                "this spec is from the commit {}, which is older than {}",
                ours.short(),
                theirs.short()
            )
        }
        _ if newest.author == author => return None,
        _ => format!(
            "this spec equals revision {}",
            applied.find(|it| it.meaning == meaning)?.number
        ),
    };
    let Revision { number, author, time, .. } = newest;
    Some(format!(
        "{why}, and would undo revision {number}, which {author} applied at {}; see `drover history {number}`, \
         and then update your copy or pass --overwrite",
        timestamp(*time)
    ))
}
