//! `operations` and `operation`, and the commands that start one.

use drover_proto::phase::OperationPhase;
use drover_proto::v1;
use drover_proto::v1::operation_request::Work;

use crate::args::{self, Global};
use crate::client::{self, Client};
use crate::failure::Outcome;
use crate::follow;
use crate::output::{print_done, table};
use crate::show::news;

pub async fn list(global: &Global, all: bool) -> Outcome {
    let list = client::connect(global).await?.list_operations(v1::Query {}).await?;
    let mut operations = list.into_inner().operations;
    operations.retain(|it| {
        all || it.typed_phase().is_under_way() || it.typed_phase() == OperationPhase::Failing
    });
    let row = |it: &v1::Operation| {
        let what = format!("{} {}", it.kind, it.subject);
        [it.id.to_string(), what, it.author.clone(), it.phase.clone(), it.since.clone(), news(it)]
    };
    global.output.print(&operations, || match operations.len() {
        0 if all => "There has been no operation.".into(),
        0 => "No operation is under way. `--all` lists those that have ended.".into(),
        _ => table(&["ID", "WHAT", "BY", "PHASE", "SINCE", "MESSAGE"], operations.iter().map(row)),
    })
}

pub async fn steer(command: args::Operation, global: &Global) -> Outcome {
    let mut client = client::connect(global).await?;
    match command {
        args::Operation::Wait { id } => {
            let done = follow::operation(global, client, id, None).await?;
            global.output.print(&done, || done.message.clone())
        }
        args::Operation::Cancel { id } => {
            print_done(global, client.cancel_operation(v1::OperationId { id }).await?.into_inner())
        }
    }
}

pub async fn start(client: &mut Client, work: Work) -> Outcome<v1::OperationStarted> {
    Ok(client.start_operation(v1::OperationRequest { work: Some(work) }).await?.into_inner())
}

/// Starts it, and follows it to its end.
pub async fn run(global: &Global, mut client: Client, work: Work) -> Outcome {
    let started = start(&mut client, work).await?;
    let done = follow::operation(global, client, started.id, Some(started.last_event)).await?;
    print_done(global, v1::Done { message: done.message })
}
