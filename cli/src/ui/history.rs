//! The revisions, and what each changed.

use drover_proto::phase::RolloutPhase;
use drover_proto::v1;
use maud::{Markup, html};

use super::page::{self, Pace, fact};
use super::state::State;

fn outcome(revision: &v1::Revision) -> Markup {
    // One that had completed, and that someone went back from later, has not failed.
    let was_replaced = RolloutPhase::named(&revision.outcome) == RolloutPhase::RolledBack
        && revision.message.is_empty();
    let state = if was_replaced { State::Aside } else { State::of_rollout(&revision.outcome) };
    state.badge(&revision.outcome)
}

pub fn list(status: &v1::Status, revisions: &[v1::Revision]) -> Markup {
    let rows = html! {
        @for it in revisions.iter().rev() {
            tr data-key=(it.revision) {
                td.short { a href={ "revision?id=" (it.revision) } { "Revision " (it.revision) } }
                td.short { (outcome(it)) }
                td { (page::time(&it.time)) }
                td.short { (it.author) }
                td.long { (crate::show::remarks(it)) }
            }
        }
    };
    let content = html! {
        section #history {
            h1 { "History" }
            @if revisions.is_empty() { p.quiet { "Nothing is applied yet." } }
            @else { (page::table(&["Changes", "Outcome", "Applied", "By", "Because"], &rows)) }
        }
    };
    page::frame(&status.cluster, "History", Pace::Live, &content)
}

pub fn diff(status: &v1::Status, diff: &v1::RevisionDiff) -> Markup {
    let revision = diff.revision.clone().unwrap_or_default();
    let title = format!("Revision {}", revision.revision);
    let content = html! {
        section #revision {
            h1 { (title) " " (outcome(&revision)) }
            dl {
                dt { "Applied" }
                dd { (page::time(&revision.time)) " by " (revision.author) }
                (fact("Commit", &revision.commit))
                (fact("Message", &revision.note))
                (fact("Because", &revision.message))
                @if diff.against > 0 {
                    dt { "Compared with" }
                    dd { a href={ "revision?id=" (diff.against) } { "Revision " (diff.against) } ", the last completed one before it" }
                }
                @for note in &diff.notes { (fact("Note", note)) }
                @if diff.files.is_empty() { (fact("Note", "the text is the same")) }
            }
        }
        @for file in &diff.files {
            section {
                h2 { (file.name) }
                pre.diff {
                    @for line in &file.lines {
                        @match line.chars().next() {
                            Some('+') => ins { (line) },
                            Some('-') => del { (line) },
                            Some('@') => span.quiet { (line) },
                            _ => span { (line) },
                        }
                    }
                }
            }
        }
    };
    let is_open = RolloutPhase::named(&revision.outcome).is_open();
    page::frame(&status.cluster, &title, if is_open { Pace::Live } else { Pace::Still }, &content)
}
