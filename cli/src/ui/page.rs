//! The frame of every page, and the parts that several share.

use drover_proto::v1;
use maud::{DOCTYPE, Markup, html};

use super::state::State;
use crate::show::waited;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    Live,
    /// What it shows is over, and costs the coordinator work.
    Still,
}

pub fn frame(cluster: &str, title: &str, pace: Pace, content: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) @if !cluster.is_empty() { " · " (cluster) } " · Drover" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="style.css";
                @if pace == Pace::Live { script type="module" src="live.js" {} }
            }
            body {
                header {
                    span.brand { "Drover" }
                    span.cluster { (cluster) }
                    nav aria-label="Pages" {
                        @for (name, place) in [("Fleet", "./"), ("History", "history")] {
                            a href=(place) aria-current=[(name == title).then_some("page")] { (name) }
                        }
                    }
                    span.quiet { "Read-only · times are UTC" }
                }
                p #stale role="alert" {}
                main { (content) }
            }
        }
    }
}

pub fn failure(title: &str, why: &str) -> Markup {
    frame("", title, Pace::Live, &html! { section { h1 { (title) } p #failure { (why) } } })
}

pub fn node_address(name: &str) -> String {
    form_urlencoded::Serializer::for_suffix(String::from("node?"), 5)
        .append_pair("id", name)
        .finish()
}

pub fn node_link(name: &str) -> Markup {
    html! { a href=(node_address(name)) { (name) } }
}

pub fn time(moment: &str) -> Markup {
    html! { time datetime=(moment) { (moment.replace('T', " ").trim_end_matches('Z')) } }
}

pub fn table(header: &[&str], rows: &Markup) -> Markup {
    html! {
        table {
            thead { tr { @for name in header { th scope="col" { (name) } } } }
            tbody { (rows) }
        }
    }
}

/// A row of a `dl`, unless there is nothing to say.
pub fn fact(name: &str, value: &str) -> Markup {
    html! { @if !value.is_empty() { dt { (name) } dd { (value) } } }
}

pub fn waiting(wait: &v1::Waiting) -> Markup {
    html! {
        dt { "Waiting" }
        dd {
            (node_link(&wait.node)) ": " (wait.reason) " "
            span.quiet {
                "for " (waited(wait))
                @if !wait.until.is_empty() { ", until " (time(&wait.until)) }
            }
        }
        (fact("What to do", &wait.advice))
    }
}

pub fn events(events: &[v1::Event]) -> Markup {
    let rows = html! {
        @for event in events {
            tr data-key=(event.number) {
                td { (time(&event.time)) }
                td.short { @if !event.node.is_empty() { (node_link(&event.node)) } }
                td.long {
                    @if event.warning { (State::Trouble.badge("warning")) " " }
                    (event.message)
                }
                td.short.quiet { (event.actor) }
            }
        }
    };
    html! {
        section #events {
            h2 { "Events" }
            @if events.is_empty() { p.quiet { "None yet." } }
            @else { (table(&["Time", "Node", "What happened", "By"], &rows)) }
        }
    }
}
