//! `drover node`: commands for one node, or for a pool's.

use drover_proto::text::one_line;
use drover_proto::v1;
use drover_proto::v1::node_action::Action;
use drover_proto::v1::operation_request::Work;

use crate::args::{self, Consent, Global};
use crate::client::{self, Client};
use crate::failure::{Failure, Outcome};
use crate::output::{self, print_done};
use crate::{change, enrollment, follow, operations};

pub async fn run(command: args::Node, global: &Global) -> Outcome {
    let mut client = client::connect(global).await?;
    match command {
        args::Node::Hold { node, length } => {
            let millis = length.as_millis().try_into().unwrap_or(u64::MAX);
            print_done(
                global,
                client.hold_node(v1::HoldRequest { node, millis }).await?.into_inner(),
            )
        }
        args::Node::Drain { node, reason, consent, no_wait } => {
            let question = format!("Drain {node}?");
            agree(global, &mut client, Action::Drain(node.clone()), &consent, &question).await?;
            let done = client.drain_node(v1::DrainRequest { node: node.clone(), reason }).await?;
            if no_wait {
                print_done(global, done.into_inner())
            } else {
                follow::drain(global, client, node).await
            }
        }
        args::Node::Resume { node } => {
            print_done(global, client.resume_node(v1::NodeRequest { node }).await?.into_inner())
        }
        args::Node::Logs { node, unit, tail, since } => {
            let none = format!("The journal on {node} has nothing of {unit}.");
            let query = v1::JournalQuery {
                unit,
                lines: tail,
                within_seconds: since.map(|it| it.as_secs()),
            };
            let journal =
                client.read_journal(v1::JournalRequest { node, query: Some(query) }).await?;
            let lines = journal.into_inner().lines;
            global.output.print(&lines, || match lines.is_empty() {
                true => one_line(&none),
                false => lines.join("\n"),
            })
        }
        args::Node::Remove { node, reset: true, consent } => {
            let question = format!(
                "Drain {node} and reset it? Its copy of etcd's data and its snapshots are deleted."
            );
            agree(global, &mut client, Action::Reset(node.clone()), &consent, &question).await?;
            operations::run(global, client, Work::Reset(node)).await
        }
        args::Node::Remove { node, reset: false, consent } => {
            consent
                .ask_about(
                    global,
                    &format!("Remove {node} from Drover? Nothing on the machine changes."),
                )
                .await?;
            print_done(global, client.remove_node(v1::NodeRequest { node }).await?.into_inner())
        }
        args::Node::Destroy { node, consent } => {
            let question = format!("Destroy {node}, with all that is on its disks?");
            agree(global, &mut client, Action::Destroy(node.clone()), &consent, &question).await?;
            operations::run(global, client, Work::Destroy(node)).await
        }
        args::Node::Power { node, switch, consent } => {
            let question = format!("Power {node} {switch}?");
            let request = v1::PowerRequest { node, switch };
            if request.switch != "on" {
                agree(global, &mut client, Action::Power(request.clone()), &consent, &question)
                    .await?;
            }
            operations::run(global, client, Work::Power(request)).await
        }
        args::Node::Approve { machine: Some(mac), pool: Some(pool), name, disk, .. } => {
            let done = client.approve_node(v1::ApproveRequest { mac, pool, name, disk }).await?;
            print_done(global, done.into_inner())
        }
        args::Node::Approve { machine, pool, disk, consent, .. } => {
            let request = v1::InstallRequest {
                nodes: Vec::from_iter(machine),
                pool: pool.unwrap_or_default(),
                disk,
                ..Default::default()
            };
            enrollment::install(global, client, request, &consent).await
        }
        args::Node::Reinstall { nodes, pool, disk, consent } => {
            let request = v1::InstallRequest {
                nodes,
                pool: pool.unwrap_or_default(),
                disk,
                again: true,
                dry_run: false,
            };
            enrollment::install(global, client, request, &consent).await
        }
        args::Node::Release { node, consent, no_wait } => {
            let question = format!("Take Drover's settings off {node}?");
            agree(global, &mut client, Action::Release(node.clone()), &consent, &question).await?;
            let started = operations::start(&mut client, Work::Release(node.clone())).await?;
            if no_wait {
                let message = format!(
                    "releasing {node}; follow it with `drover operation wait {}`",
                    started.id
                );
                return print_done(global, v1::Done { message });
            }
            follow::operation(global, client, started.id, Some(started.last_event)).await?;
            let client = client::connect(global).await?;
            follow::nodes(global, client, vec![node], None, "Released").await
        }
        args::Node::UpgradeAgent { nodes, pool, selector, consent } => {
            let names = v1::NodeNames { names: chosen(&mut client, nodes, pool, selector).await? };
            let question =
                format!("Upgrade the agent on {}?", output::count(names.names.len(), "node"));
            agree(global, &mut client, Action::UpgradeAgents(names.clone()), &consent, &question)
                .await?;
            operations::run(global, client, Work::UpgradeAgents(names)).await
        }
        args::Node::Reboot { node, pool, consent, no_wait } => {
            let (node, pool) = (node.unwrap_or_default(), pool.unwrap_or_default());
            let which = if pool.is_empty() { node.clone() } else { format!("pool {pool}") };
            let (request, question) =
                (v1::RebootRequest { node, pool }, format!("Drain and reboot {which}?"));
            agree(global, &mut client, Action::Reboot(request.clone()), &consent, &question)
                .await?;
            let asked = client.reboot_nodes(request).await?.into_inner();
            if no_wait {
                return global.output.print(&asked, || {
                    format!("{} will reboot in turn.", output::count(asked.nodes.len(), "node"))
                });
            }
            follow::nodes(global, client, asked.nodes, Some(asked.last_event), "Rebooted").await
        }
    }
}

/// By their names, their pool or their labels, whichever is given.
async fn chosen(
    client: &mut Client,
    mut names: Vec<String>,
    pool: Option<String>,
    selector: Option<String>,
) -> Outcome<Vec<String>> {
    if names.is_empty() {
        let listed = match selector {
            Some(labels) => client.select_nodes(v1::NodeSelector { labels }).await?,
            None => client.list_nodes(v1::Query {}).await?,
        };
        let members =
            listed.into_inner().nodes.into_iter().filter(|it| pool.is_none() || it.pool == pool);
        names.extend(members.map(|it| it.name));
    }
    let mut seen = std::collections::HashSet::new();
    names.retain(|it| seen.insert(it.clone()));
    if names.is_empty() {
        Err(Failure::Failed("no node matches; see `drover nodes`".into()))
    } else {
        Ok(names)
    }
}

/// Shows the plan, and asks.
async fn agree(
    global: &Global,
    client: &mut Client,
    action: Action,
    consent: &Consent,
    question: &str,
) -> Outcome<()> {
    let plan = client.plan_node_action(v1::NodeAction { action: Some(action) }).await?.into_inner();
    change::show(global, &plan)?;
    match drover_client::planning::faults(&plan).next() {
        // With --yes the coordinator judges, since it may have the same work under way already.
        Some(why) if !consent.yes => {
            Err(Failure::Failed(format!("refused, and nothing was changed: {why}")))
        }
        _ if plan.cluster.is_empty() => consent.ask(question),
        _ => consent.ask(&format!("Cluster {}: {question}", plan.cluster)),
    }
}
