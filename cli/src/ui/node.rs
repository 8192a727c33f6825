//! One node: its state, its settings and where each comes from, its disks and its events.

use drover_proto::v1;
use drover_spec::quantity::format_size;
use maud::{Markup, html};

use super::page::{self, Pace, fact};
use super::state::{State, caption};
use crate::show::machine_rows;

pub fn page(
    status: &v1::Status,
    explanation: &v1::Explanation,
    disks: Result<v1::DiskList, String>,
    events: &[v1::Event],
) -> Markup {
    let node = explanation.node.clone().unwrap_or_default();
    let repeats_the_wait = node.waiting.as_ref().is_some_and(|it| it.reason == node.message);
    let content = html! {
        section #node {
            h1 { (node.name) " " (State::of_node(&node).badge(caption(&node))) }
            dl {
                (fact("Health", &node.health))
                @if !repeats_the_wait { (fact("Note", &node.message)) }
                @if let Some(wait) = &node.waiting { (page::waiting(wait)) }
                @if node.hold != node.message { (fact("Hold", &node.hold)) }
                (fact("Last error", &node.last_error))
                (fact("Pool", node.pool.as_deref().unwrap_or("none")))
                (fact("Zone", &node.zone))
                @if node.revision > 0 {
                    dt { "Revision" }
                    dd { a href={ "revision?id=" (node.revision) } { (node.revision) } }
                }
                @for (name, value) in machine_rows(&node) { (fact(name, &value)) }
            }
        }
        section #settings { h2 { "Settings" } (settings(&explanation.settings)) }
        section #disks data-loaded-once[disks.as_ref().is_ok_and(|it| it.warnings.is_empty())] {
            h2 { "Disks" }
            @match disks {
                Ok(list) => (disk_table(&list)),
                Err(why) => p.quiet { "They cannot be listed: " (why) },
            }
        }
        (page::events(events))
    };
    page::frame(&status.cluster, &node.name, Pace::Live, &content)
}

fn settings(all: &[v1::Setting]) -> Markup {
    let value = |it: &Option<String>| {
        html! {
            @if let Some(text) = it { code { (text) } } @else { span.quiet { "not set" } }
        }
    };
    let rows = html! {
        @for setting in all {
            tr {
                td { code { (setting.name) } }
                td data-label="Wanted" { (value(&setting.wanted)) }
                td data-label="Now" {
                    @if setting.current == setting.wanted { span.quiet { "the same" } }
                    @else { (State::Waiting.badge("differs")) " " (value(&setting.current)) }
                }
                td.short.quiet { (setting.source) }
            }
        }
    };
    html! {
        @if all.is_empty() { p.quiet { "Drover sets nothing on this node." } }
        @else { (page::table(&["Setting", "Wanted", "Now", "From"], &rows)) }
    }
}

fn disk_table(list: &v1::DiskList) -> Markup {
    let rows = html! {
        @for disk in &list.disks {
            tr {
                td.short { @if disk.name.is_empty() { (State::Trouble.badge("missing")) } @else { (disk.name) } }
                td { code { (disk.identity) } }
                td.short { (format_size(disk.size_bytes)) }
                td { (disk.model) }
                td { code { (disk.mount) } }
                td data-label="May be formatted" { (if disk.eligible { "Yes, it " } else { "No, it " }) (disk.reason) }
            }
        }
    };
    html! {
        @for warning in &list.warnings { p.quiet { (warning) } }
        @if !list.disks.is_empty() {
            (page::table(&["Name", "Identity", "Size", "Model", "Mount", "May be formatted"], &rows))
        } @else if list.warnings.is_empty() { p.quiet { "It has none." } }
    }
}
