//! `disks`, `disk`, `volumes` and `volume`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use drover_proto::durable::{self, PRIVATE};
use drover_proto::text::one_line;
use drover_proto::v1;
use drover_spec::quantity::format_size;
use serde_json::json;

use crate::args::{Consent, Disk, DiskName, Global};
use crate::client::{self, Client};
use crate::failure::{Failure, Outcome, say};
use crate::output::{print_done, prompt, table, yes_or_no};

pub async fn disks(global: &Global, node: Option<String>) -> Outcome {
    let request = v1::NodeRequest { node: node.unwrap_or_default() };
    let list = client::connect(global).await?.list_disks(request).await?.into_inner();
    list.warnings.iter().for_each(|warning| say(&format!("warning: {}", one_line(warning))));
    let row = |disk: &v1::DiskStatus| {
        [
            disk.node.clone(),
            or_dash(&disk.name),
            disk.identity.clone(),
            format_size(disk.size_bytes),
            or_dash(&disk.model),
            if disk.name.is_empty() { "-".into() } else { yes_or_no(disk.rotational) },
            or_dash(&disk.mount),
            yes_or_no(disk.eligible),
            disk.reason.clone(),
        ]
    };
    let header = [
        "NODE",
        "NAME",
        "IDENTITY",
        "SIZE",
        "MODEL",
        "ROTATIONAL",
        "MOUNT",
        "ELIGIBLE",
        "BECAUSE IT",
    ];
    global.output.print(&list.disks, || table(&header, list.disks.iter().map(row)))
}

pub async fn disk(command: Disk, global: &Global) -> Outcome {
    let mut client = client::connect(global).await?;
    match command {
        Disk::Replace { disk, consent } => {
            let request = request(&mut client, disk).await;
            consent
                .ask_about(
                    global,
                    &format!(
                        "Retire {} on {}? It goes out of use, and its data is left on it.",
                        request.disk, request.node
                    ),
                )
                .await?;
            print_done(global, client.replace_disk(request).await?.into_inner())
        }
        Disk::Wipe { disk, confirm } => wipe(global, client, disk, confirm).await,
        Disk::RecoveryKey { disk, out } => {
            let request = request(&mut client, disk).await;
            let out =
                out.unwrap_or_else(|| format!("{}-{}.key", request.node, request.disk).into());
            recovery_key(global, client, request, out).await
        }
    }
}

/// The coordinator knows no kernel names. A node that cannot be asked may still have the disk on record.
async fn request(client: &mut Client, name: DiskName) -> v1::DiskRequest {
    let found = find(client, &name).await.map(|disk| disk.identity);
    v1::DiskRequest { node: name.node, disk: found.unwrap_or(name.disk) }
}

async fn find(
    client: &mut Client,
    DiskName { node, disk: wanted }: &DiskName,
) -> Outcome<v1::DiskStatus> {
    if node.is_empty() || wanted.is_empty() {
        return Err(Failure::BadInput("name a node and a disk; see `drover disks`".into()));
    }
    let mut disks =
        client.list_disks(v1::NodeRequest { node: node.clone() }).await?.into_inner().disks;
    let kernel_name = wanted.strip_prefix("/dev/").unwrap_or(wanted);
    disks.retain(|disk| {
        [&disk.identity, &disk.uuid, &disk.serial, &disk.wwid].contains(&wanted)
            || (!disk.name.is_empty() && disk.name == kernel_name)
    });
    let which = if disks.is_empty() { "no disk" } else { "more than one disk" };
    let only = disks.pop().filter(|_| disks.is_empty());
    only.ok_or_else(|| {
        Failure::Failed(format!("{node} has {which} called {wanted}; see `drover disks {node}`"))
    })
}

async fn wipe(
    global: &Global,
    mut client: Client,
    name: DiskName,
    confirm: Option<String>,
) -> Outcome {
    let v1::DiskStatus { node, name, identity, size_bytes, reason, .. } =
        find(&mut client, &name).await?;
    let typed = match confirm {
        Some(typed) => typed,
        None => {
            let size = format_size(size_bytes);
            let cluster = client::cluster_name(global)
                .await?
                .map(|it| format!("Cluster {it}: "))
                .unwrap_or_default();
            say(&one_line(&format!(
                "{cluster}{identity} (/dev/{name} on {node}, {size}) {reason}."
            )));
            prompt(
                "All data on it will be lost. Type its identity to wipe it:",
                "--confirm IDENTITY",
            )?
        }
    };
    if typed.trim() != identity {
        return Err(Failure::Failed(format!(
            "that is not its identity, {identity}; nothing was wiped"
        )));
    }
    print_done(
        global,
        client.wipe_disk(v1::DiskRequest { node, disk: identity }).await?.into_inner(),
    )
}

async fn recovery_key(
    global: &Global,
    mut client: Client,
    request: v1::DiskRequest,
    out: PathBuf,
) -> Outcome {
    if out == Path::new("-") {
        let made = client.add_recovery_key(request).await?.into_inner();
        // A newline would become part of the key.
        write!(io::stdout(), "{}", made.key)?;
        return Ok(ExitCode::SUCCESS);
    }
    if out.exists() {
        return Err(Failure::BadInput(format!(
            "{} exists; choose another file with --out",
            out.display()
        )));
    }
    // Each release of a key is recorded, so find out first that it can be saved.
    durable::write(&out, b"", PRIVATE)?;
    let made = client.add_recovery_key(request).await.inspect_err(|_| drop(durable::remove(&out)));
    let v1::RecoveryKey { key, uuid } = made?.into_inner();
    durable::write(&out, key.as_bytes(), PRIVATE)?;
    global.output.print(&json!({"file": out, "uuid": uuid}), || {
        format!(
            "Wrote {}, which opens the disk with the UUID {uuid}. Keep it off the node.",
            out.display()
        )
    })
}

pub async fn volumes(global: &Global, node: Option<String>) -> Outcome {
    let request = v1::NodeRequest { node: node.unwrap_or_default() };
    let volumes = client::connect(global).await?.list_volumes(request).await?.into_inner().volumes;
    let row = |volume: &v1::Volume| {
        [
            volume.name.clone(),
            volume.node.clone(),
            volume.path.clone(),
            volume.storage_class.clone(),
            format_size(volume.capacity_bytes),
            volume.phase.clone(),
            or_dash(&volume.claim),
            volume.message.clone(),
        ]
    };
    let header = ["NAME", "NODE", "PATH", "CLASS", "SIZE", "PHASE", "CLAIM", "MESSAGE"];
    global.output.print(&volumes, || table(&header, volumes.iter().map(row)))
}

pub async fn recycle(global: &Global, volume: String, consent: &Consent) -> Outcome {
    let mut client = client::connect(global).await?;
    consent
        .ask_about(
            global,
            &format!("Delete every file in the volume {volume}, and offer it to new claims?"),
        )
        .await?;
    print_done(global, client.recycle_volume(v1::VolumeRequest { volume }).await?.into_inner())
}

fn or_dash(text: &str) -> String {
    if text.is_empty() { "-" } else { text }.to_owned()
}
