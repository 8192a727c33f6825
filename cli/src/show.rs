//! The commands that only show state.

use std::io::{self, Write};
use std::time::Duration;

use drover_proto::text::one_line;
use drover_proto::v1;
use drover_spec::quantity::format_size;
use jiff::Timestamp;

use crate::args::{Global, Output};
use crate::client;
use crate::failure::Outcome;
use crate::output::{table, yes_or_no};
use crate::watcher::Watcher;

pub async fn nodes(global: &Global, selector: Option<String>) -> Outcome {
    let mut client = client::connect(global).await?;
    let nodes = match selector.clone() {
        Some(labels) => client.select_nodes(v1::NodeSelector { labels }).await,
        None => client.list_nodes(v1::Query {}).await,
    };
    let nodes = nodes?.into_inner().nodes;
    global.output.print(&nodes, || match nodes.len() {
        0 if selector.is_some() => "No node matches.".into(),
        0 => "No node has enrolled. Make a token with `drover token create`, and run `drover-agent join` on a node.".into(),
        _ => node_table(&nodes, global.output == Output::Wide),
    })
}

fn node_table(nodes: &[v1::Node], is_wide: bool) -> String {
    let mut header = vec!["NAME", "POOL", "CONNECTED", "IN SYNC", "REVISION", "KUBELET"];
    header.extend(
        ["KERNEL", "RUNTIME", "AGENT", "BOOTED", "UPDATES", "REBOOT"]
            .into_iter()
            .filter(|_| is_wide),
    );
    header.extend(["PHASE", "MESSAGE"]);
    let row = |node: &v1::Node| {
        let facts = node.facts.clone().unwrap_or_default();
        let booted = booted(&facts);
        let mut row = vec![
            node.name.clone(),
            node.pool.clone().unwrap_or_else(|| "-".into()),
            yes_or_no(node.connected),
            yes_or_no(node.in_sync),
            node.revision.to_string(),
            facts.kubelet_version,
        ];
        if is_wide {
            let upkeep = node.upkeep.unwrap_or_default();
            let reboot = if upkeep.reboot_pending { "pending" } else { "" };
            let wide = [
                facts.kernel,
                node.runtime.clone(),
                facts.agent_version,
                booted,
                updates(upkeep),
                reboot.into(),
            ];
            row.extend(wide.map(|it| if it.is_empty() { "-".into() } else { it }));
        }
        row.extend([node.phase.clone(), remark(node)]);
        row
    };
    table(&header, nodes.iter().map(row))
}

fn updates(upkeep: v1::Upkeep) -> String {
    match (upkeep.updates, upkeep.security_updates) {
        (None, _) => String::new(),
        (Some(all), 0) => all.to_string(),
        (Some(all), of_security) => format!("{all} ({of_security} security)"),
    }
}

/// An older agent does not tell.
fn booted(facts: &v1::Facts) -> String {
    let moment = Timestamp::from_second(facts.booted).ok().filter(|_| facts.booted > 0);
    moment.map(|it| it.to_string()).unwrap_or_default()
}

/// Its message, and since when it is offline.
pub fn remark(node: &v1::Node) -> String {
    match (&*node.offline_since, &*node.message) {
        ("", message) => message.into(),
        (since, "") => format!("offline since {since}"),
        (since, message) => format!("offline since {since}; {message}"),
    }
}

fn pool_line(v1::PoolStatus { name, target, nodes, failure, .. }: &v1::PoolStatus) -> String {
    let why = if failure.is_empty() { String::new() } else { format!("; {failure}") };
    format!("{name} has {nodes} of {target} nodes{why}")
}

pub async fn status(global: &Global) -> Outcome {
    let status = client::connect(global).await?.get_status(v1::Query {}).await?.into_inner();
    global.output.print(&status, || {
        let v1::Status { revision, phase, nodes, connected, in_sync, .. } = &status;
        let rows = [
            ("Cluster", status.cluster.clone()),
            (
                "Revision",
                if *revision == 0 {
                    "none applied yet".into()
                } else {
                    format!("{revision}, {phase}")
                },
            ),
            ("Because", status.message.clone()),
            ("Nodes", format!("{nodes} enrolled, {connected} connected, {in_sync} in sync")),
            ("Waiting", status.waiting.as_ref().map(waiting_line).unwrap_or_default()),
        ];
        facts_table(
            rows.into_iter()
                .chain(status.kubernetes.iter().flat_map(cluster_rows))
                .chain(status.pools.iter().map(|it| ("Pool", pool_line(it))))
                .chain(status.operations.iter().map(|it| ("Operation", crate::show::line(it))))
                .chain(status.warnings.iter().map(|warning| ("Warning", warning.clone()))),
        )
    })
}

pub fn cluster_rows(cluster: &v1::ClusterStatus) -> Vec<(&'static str, String)> {
    let until = Some(&cluster.certificates_expire).filter(|it| !it.is_empty());
    let mut rows = vec![
        ("Kubernetes", cluster.version.clone()),
        ("Under way", cluster.pending.clone()),
        ("Failing", cluster.failure.clone()),
        ("Certificates", until.map(|it| format!("good until {it}")).unwrap_or_default()),
        ("Last snapshot", cluster.last_snapshot.clone()),
    ];
    rows.extend(cluster.api_services.iter().map(|it| match it.available {
        true => ("APIService", format!("{} is Available", it.name)),
        false => ("APIService", format!("{} is not available: {}", it.name, it.message)),
    }));
    rows
}

pub async fn explain(global: &Global, node: String) -> Outcome {
    let explanation =
        client::connect(global).await?.explain(v1::NodeRequest { node }).await?.into_inner();
    global.output.print(&explanation, || {
        let node = explanation.node.clone().unwrap_or_default();
        let waiting = node.waiting.as_ref().map(waiting_line).unwrap_or_default();
        let disks = node.facts.iter().flat_map(|facts| &facts.disks);
        let disks: Vec<_> =
            disks.map(|it| format!("{} {}", it.name, format_size(it.size_bytes))).collect();
        let machine = machine_rows(&node);
        let state = [
            ("Node", node.name),
            ("Pool", node.pool.unwrap_or_else(|| "none".into())),
            ("State", format!("{}, on revision {}; {}", node.phase, node.revision, node.health)),
            ("Note", if waiting.contains(&node.message) { String::new() } else { node.message }),
            ("Waiting", waiting),
            ("Last error", node.last_error),
        ];
        let head =
            facts_table(state.into_iter().chain(machine).chain([("Disks", disks.join(", "))]));
        let row = |setting: &v1::Setting| {
            let [wanted, current] = [&setting.wanted, &setting.current]
                .map(|value| value.clone().unwrap_or_else(|| "(not set)".into()));
            [setting.name.clone(), wanted, current, setting.source.clone()]
        };
        match explanation.settings.len() {
            0 => format!("{head}\n\nDrover sets nothing on this node."),
            _ => format!(
                "{head}\n\n{}",
                table(&["SETTING", "WANTED", "NOW", "FROM"], explanation.settings.iter().map(row))
            ),
        }
    })
}

pub fn machine_rows(node: &v1::Node) -> [(&'static str, String); 7] {
    let facts = node.facts.clone().unwrap_or_default();
    let (booted, memory) = (booted(&facts), format_size(facts.memory_bytes));
    let link = match node.connected {
        true => "connected".into(),
        false => format!("offline since {}", node.offline_since),
    };
    [
        ("Agent", format!("{}, {link}", facts.agent_version)),
        ("Kubelet", facts.kubelet_version),
        ("Runtime", node.runtime.clone()),
        ("Machine", format!("{}, {} CPUs, {memory} of memory", facts.os, facts.cpus)),
        ("Kernel", facts.kernel),
        ("Booted", booted),
        ("Addresses", facts.addresses.join(", ")),
    ]
}

pub async fn revision(global: &Global, revision: u64) -> Outcome {
    let mut client = client::connect(global).await?;
    let diff = client.diff_revision(v1::RevisionRequest { revision }).await?.into_inner();
    global.output.print(&diff, || {
        let it = diff.revision.clone().unwrap_or_default();
        let head = [
            ("Revision", format!("{revision}, {}", it.outcome)),
            ("Applied", format!("{} by {}", it.time, it.author)),
            ("Commit", it.commit),
            ("Message", it.note),
            ("Because", it.message),
        ];
        let head =
            facts_table(head.into_iter().chain(diff.notes.iter().map(|it| ("Note", it.clone()))));
        let file = |v1::FileDiff { name, lines }: &v1::FileDiff| {
            format!("\n--- {}/{name}\n+++ {revision}/{name}\n{}\n", diff.against, lines.join("\n"))
        };
        format!("{head}\n{}", String::from_iter(diff.files.iter().map(file)))
    })
}

pub async fn history(global: &Global) -> Outcome {
    let revisions =
        client::connect(global).await?.list_revisions(v1::Query {}).await?.into_inner().revisions;
    let row = |it: &v1::Revision| {
        [
            it.revision.to_string(),
            it.time.clone(),
            it.author.clone(),
            it.outcome.clone(),
            short_commit(&it.commit),
            remarks(it),
        ]
    };
    global.output.print(&revisions, || {
        table(
            &["REVISION", "TIME", "AUTHOR", "OUTCOME", "COMMIT", "MESSAGE"],
            revisions.iter().map(row),
        )
    })
}

fn short_commit(commit: &str) -> String {
    let (id, mark) = commit.split_at(commit.find('-').unwrap_or(commit.len()));
    format!("{id:.12}{mark}")
}

/// What its author said, and then how it ended.
pub fn remarks(revision: &v1::Revision) -> String {
    let both = [&*revision.note, &*revision.message];
    Vec::from_iter(both.into_iter().filter(|it| !it.is_empty())).join("; ")
}

pub async fn events(global: &Global, follow: bool, node: Option<String>, tail: u32) -> Outcome {
    let request = v1::WatchRequest {
        tail: if node.is_some() { u32::MAX } else { tail },
        ..Default::default()
    };
    let mut watcher = Watcher::open(global, client::connect(global).await?, request).await?;
    let mut next = async || -> Outcome<Vec<v1::Event>> {
        let events = watcher.next().await?.events.into_iter();
        Ok(events.filter(|event| node.as_ref().is_none_or(|node| *node == event.node)).collect())
    };
    let mut events = next().await?;
    events.drain(..events.len().saturating_sub(tail as usize));
    if !follow {
        return global
            .output
            .print(&events, || events.iter().map(event_line).collect::<Vec<_>>().join("\n"));
    }
    loop {
        for event in &events {
            match global.output {
                Output::Text | Output::Markdown | Output::Wide => {
                    writeln!(io::stdout(), "{}", event_line(event))?
                }
                Output::Json => writeln!(
                    io::stdout(),
                    "{}",
                    serde_json::to_string(event).map_err(io::Error::from)?
                )?,
            }
        }
        events = next().await?;
    }
}

pub fn event_line(event: &v1::Event) -> String {
    let actor = if event.actor == "drover" { String::new() } else { format!("[{}] ", event.actor) };
    let is_named = event.message.split([' ', ';', ':', ',']).any(|it| it == event.node);
    let node =
        if event.node.is_empty() || is_named { String::new() } else { format!("{} ", event.node) };
    one_line(&format!(
        "{} {} {actor}{node}{}",
        event.time,
        if event.warning { '!' } else { ' ' },
        event.message
    ))
}

pub fn waited(wait: &v1::Waiting) -> String {
    let seconds = wait
        .since
        .parse()
        .map_or(0, |since| Timestamp::now().duration_since(since).as_secs().max(0));
    humantime::format_duration(Duration::from_secs(seconds.unsigned_abs())).to_string()
}

pub fn waiting_line(wait: &v1::Waiting) -> String {
    let waited = waited(wait);
    let until =
        if wait.until.is_empty() { String::new() } else { format!(", until {}", wait.until) };
    let advice = if wait.advice.is_empty() { String::new() } else { format!("; {}", wait.advice) };
    one_line(&format!("{}: {} (for {waited}{until}){advice}", wait.node, wait.reason))
}

fn facts_table<'a>(rows: impl IntoIterator<Item = (&'a str, String)>) -> String {
    table(
        &[],
        rows.into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| [name.to_owned(), value]),
    )
}

/// Such as "operation 4 (reset cp-2): runs kubeadm reset".
pub fn line(operation: &v1::Operation) -> String {
    let v1::Operation { id, kind, subject, .. } = operation;
    format!("operation {id} ({kind} {subject}): {}", news(operation))
}

pub fn news(operation: &v1::Operation) -> String {
    match operation.advice.is_empty() {
        true => operation.message.clone(),
        false => format!("{}; {}", operation.message, operation.advice),
    }
}
