//! The first page: the rollout, and every node by pool and zone.

use std::collections::BTreeMap;

use drover_proto::v1;
use maud::{Markup, html};
use serde::Deserialize;

use super::page::{self, Pace, fact, node_address, node_link};
use super::state::{State, caption};
use crate::output::count;
use crate::show::{cluster_rows, remark};

/// With more nodes than this, each is a small square.
const MAX_CARDS: usize = 120;
const MAX_NOTABLE: usize = 8;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    name: String,
    pub labels: String,
    state: String,
}

impl Filter {
    fn with_state(&self, state: &str) -> String {
        let pairs = [("name", &*self.name), ("labels", &self.labels), ("state", state)];
        let mut query = form_urlencoded::Serializer::for_suffix(String::from("./?"), 3);
        query.extend_pairs(pairs.iter().filter(|(_, value)| !value.is_empty())).finish()
    }
}

/// `nodes` is an error if the filter's labels are no selector.
pub fn page(
    status: &v1::Status,
    nodes: Result<Vec<v1::Node>, String>,
    events: &[v1::Event],
    filter: &Filter,
) -> Markup {
    let named: Vec<_> =
        nodes.iter().flatten().filter(|it| it.name.contains(filter.name.trim())).collect();
    let is_shown =
        |it: &&v1::Node| filter.state.is_empty() || State::of_node(it).word() == filter.state;
    let shown: Vec<_> = named.iter().copied().filter(is_shown).collect();
    let content = html! {
        (rollout(status))
        section #nodes {
            h2 { "Nodes" }
            div.tools { (legend(&named, filter)) (search(filter)) }
            @if let Err(why) = &nodes { p { (State::Trouble.badge("error")) " " (why) } }
            @else if status.nodes == 0 && shown.is_empty() {
                p { "No node has enrolled. Make a token with " code { "drover token create" } "." }
            }
            @else if shown.is_empty() { p.quiet { "No node matches." } }
            @else { (grid(&shown)) }
        }
        (notable(&shown))
        (page::events(events))
    };
    page::frame(&status.cluster, "Fleet", Pace::Live, &content)
}

fn rollout(status: &v1::Status) -> Markup {
    let v1::Status { revision, phase, nodes, connected, in_sync, .. } = status;
    html! {
        section #rollout {
            h1 aria-live="polite" {
                @if *revision == 0 { "Nothing is applied yet" } @else {
                    a href={ "revision?id=" (revision) } { "Revision " (revision) } " "
                    @let state = State::of_rollout(phase);
                    // What was completed may not be so any more.
                    @let is_in_doubt = status.api_is_out && state == State::Settled;
                    ((if is_in_doubt { State::Aside } else { state }).badge(phase))
                }
                @if status.api_is_out { " " (State::Trouble.badge("Kubernetes is not in view")) }
            }
            p.progress {
                progress value=(in_sync) max=(nodes.max(&1)) aria-label="Nodes in sync" {}
                span { (in_sync) " of " (count(*nodes as usize, "node")) " in sync, " (connected) " connected" }
            }
            dl {
                (fact("Because", &status.message))
                @if let Some(wait) = &status.waiting { (page::waiting(wait)) }
                @for (name, value) in status.kubernetes.iter().flat_map(cluster_rows) { (fact(name, &value)) }
                @for warning in &status.warnings { (fact("Warning", warning)) }
            }
        }
    }
}

fn legend(nodes: &[&v1::Node], filter: &Filter) -> Markup {
    let current = |word: &str| (filter.state == word).then_some("true");
    html! {
        nav.legend aria-label="Show by state" {
            a href=(filter.with_state("")) aria-current=[current("")] { span.badge { (nodes.len()) " in all" } }
            @for state in State::ALL {
                @let number = nodes.iter().filter(|it| State::of_node(it) == state).count();
                a.none[number == 0] hidden[number == 0 && state == State::Unknown] href=(filter.with_state(state.word())) aria-current=[current(state.word())] {
                    (state.badge(&format!("{number} {}", state.word())))
                }
            }
        }
    }
}

fn search(filter: &Filter) -> Markup {
    html! {
        form role="search" action="./" {
            input name="name" value=(filter.name) placeholder="Name" aria-label="Part of the name";
            input name="labels" value=(filter.labels) placeholder="tier=gpu" aria-label="Label selector";
            input type="hidden" name="state" value=(filter.state);
            button { "Filter" }
        }
    }
}

fn grid(nodes: &[&v1::Node]) -> Markup {
    let mut pools = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for node in nodes {
        let zones = pools.entry((node.pool.is_none(), node.pool.as_deref())).or_default();
        zones.entry((node.zone.is_empty(), &node.zone)).or_default().push(*node);
    }
    let is_small = nodes.len() <= MAX_CARDS;
    html! {
        @for ((_, pool), zones) in &pools {
            @let pool = pool.unwrap_or("No pool");
            h3 { (pool) " " span.quiet { (count(zones.values().map(Vec::len).sum::<usize>(), "node")) } }
            div.zones data-key=(pool) {
                @for ((is_nowhere, zone), nodes) in zones {
                    div data-key=(zone) {
                        @if !is_nowhere { h4 { (zone) } } @else if zones.len() > 1 { h4 { "No zone" } }
                        div.grid.cards[is_small] role="group" aria-label={ (pool) " " (zone) } {
                            @for (at, node) in nodes.iter().enumerate() { (cell(node, is_small, at == 0)) }
                        }
                    }
                }
            }
        }
        p.quiet.hint { "Tab goes from group to group, and the arrow keys within one." }
    }
}

fn cell(node: &v1::Node, is_card: bool, is_first: bool) -> Markup {
    let state = State::of_node(node);
    let address = Some(node_address(&node.name)).filter(|_| node.facts.is_some());
    html! {
        a.(state.word()) href=[address] data-key=(node.name) tabindex=(if is_first { 0 } else { -1 })
            aria-label={ (node.name) ": " (caption(node)) } {
            @if is_card { i { (state.sign()) } b { (node.name) } small { (caption(node)) } }
            @else { (state.sign()) }
        }
    }
}

/// Those that wait their turn are many, and say nothing that the rollout does not.
fn notable(nodes: &[&v1::Node]) -> Markup {
    let is_notable = |it: &&v1::Node| State::of_node(it) < State::Waiting || it.facts.is_none();
    let mut found: Vec<_> = nodes.iter().copied().filter(is_notable).collect();
    found.sort_by_key(|it| State::of_node(it));
    let rows = html! {
        @for node in found.iter().take(MAX_NOTABLE) {
            tr data-key=(node.name) {
                td.short { @if node.facts.is_some() { (node_link(&node.name)) } @else { (node.name) } }
                td.short { (State::of_node(node).badge(caption(node))) }
                @let why = remark(node);
                td.long { (if why.is_empty() { &node.health } else { &why }) }
            }
        }
    };
    html! {
        section #notable hidden[found.is_empty()] {
            h2 { "Changing, or in need of you" }
            (page::table(&["Node", "State", "Why"], &rows))
            @if found.len() > MAX_NOTABLE { p.quiet { "And " (found.len() - MAX_NOTABLE) " more." } }
        }
    }
}
