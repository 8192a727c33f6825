//! `machines` and `pool`.

use drover_proto::v1;

use crate::args::{Global, Pool};
use crate::failure::{Failure, Outcome};
use crate::output::{print_done, table};
use crate::{change, client, follow};

pub async fn list(global: &Global) -> Outcome {
    let machines =
        client::connect(global).await?.list_machines(v1::Query {}).await?.into_inner().machines;
    let row = |it: &v1::Machine| {
        [&it.name, &it.pool, &it.phase, &it.provider_id, &it.made, &it.message].map(String::clone)
    };
    global.output.print(&machines, || match machines.is_empty() {
        true => "Drover has made no machine. A pool's `machines` has it make some.".into(),
        false => table(
            &["NAME", "POOL", "PHASE", "PROVIDER ID", "MADE", "MESSAGE"],
            machines.iter().map(row),
        ),
    })
}

pub async fn scale(
    Pool::Scale { pool, count, consent, no_wait }: Pool,
    global: &Global,
) -> Outcome {
    let mut client = client::connect(global).await?;
    let request =
        v1::ScaleRequest { pool: pool.clone(), count, dry_run: true, destroys: Vec::new() };
    let plan = client.scale_pool(request.clone()).await?.into_inner().plan.unwrap_or_default();
    change::show(global, &plan)?;
    if let Some(why) = drover_client::planning::faults(&plan).next() {
        return Err(Failure::Failed(format!("refused, and nothing was changed: {why}")));
    }
    consent.ask(&format!("Cluster {}: Scale pool {pool} to {count}?", plan.cluster))?;
    let request = v1::ScaleRequest { dry_run: false, destroys: plan.destroys, ..request };
    let last_event = client.scale_pool(request).await?.into_inner().last_event;
    if no_wait {
        let message =
            format!("scaling pool {pool} to {count}; follow it with `drover rollout wait`");
        return print_done(global, v1::Done { message });
    }
    follow::pool(global, client, &pool, last_event).await
}
