//! `drover user` and `drover ca`.

use std::path::{Path, PathBuf};

use drover_proto::credentials::{self, Credentials};
use drover_proto::durable;
use drover_proto::text::some_of;
use drover_proto::v1;
use serde_json::json;

use crate::args::{Ca, Force, Global, User};
use crate::client;
use crate::failure::{Failure, Outcome};
use crate::output::{print_done, table};

pub async fn user(command: User, global: &Global) -> Outcome {
    let mut client = client::connect(global).await?;
    // A key is made here and only its public half is sent.
    let key = credentials::new_key()?.serialize_pem();
    let signing_request = credentials::signing_request(&key)?;
    match command {
        User::Add { name, role, pool, out, ttl } => {
            let path = out.unwrap_or_else(|| PathBuf::from(format!("{name}.yaml")));
            if path.exists() {
                return Err(Failure::BadInput(format!(
                    "{} exists already; choose another file with --out",
                    path.display()
                )));
            }
            let issued = client
                .add_user(v1::AddUserRequest {
                    name: name.clone(),
                    role: role.clone(),
                    pools: pool,
                    signing_request,
                    ttl_millis: ttl.map(|it| it.as_millis().try_into().unwrap_or(u64::MAX)),
                })
                .await?;
            let server = client::credentials(global)?.server;
            match &*role {
                "autoscaler" => save_as_secret(&path, &server, issued.into_inner(), &key)?,
                _ => save(&path, server, issued.into_inner(), key)?,
            }
            global.output.print(&json!({"name": name, "role": role, "file": path.to_string_lossy()}), || {
                format!("Wrote the credentials of the {role} {name} to {}. Hand the file over privately.", path.display())
            })
        }
        User::Renew => {
            let issued =
                client.renew_user(v1::RenewRequest { signing_request, in_passing: false }).await?;
            let path = client::config_path(global)?.canonicalize()?;
            save(&path, drover_client::config::read(&path)?.server, issued.into_inner(), key)?;
            print_done(global, v1::Done { message: format!("Renewed {}.", path.display()) })
        }
        User::Revoke { name, consent } => {
            consent.ask_about(global, &format!("Revoke every credential of {name}?")).await?;
            print_done(global, client.revoke_user(v1::UserRequest { name }).await?.into_inner())
        }
        User::Allow { name } => {
            print_done(global, client.allow_user(v1::UserRequest { name }).await?.into_inner())
        }
        User::List => {
            let users = client.list_users(v1::Query {}).await?.into_inner().users;
            let access = |user: &v1::User| match (user.suspended, &*user.expires) {
                (true, _) => "suspended".into(),
                (false, "") => "renews on use".into(),
                (false, expires) => format!("until {expires}"),
            };
            let rows = users.iter().map(|user| {
                let role = match user.pools.is_empty() {
                    true => user.role.clone(),
                    false => format!("{} of {}", user.role, user.pools.join(", ")),
                };
                [user.name.clone(), role, user.added.clone(), access(user)]
            });
            global.output.print(&users, || table(&["NAME", "ROLE", "ADDED", "ACCESS"], rows))
        }
    }
}

fn save(path: &Path, server: String, issued: v1::RenewResponse, key: String) -> Outcome<()> {
    Ok(Credentials { server, ca: issued.ca, certificate: issued.certificate, key, proxy: None }
        .save(path)?)
}

pub async fn ca(command: Ca, global: &Global) -> Outcome {
    let mut client = client::connect(global).await?;
    match command {
        Ca::Rotate(Force { force }) => {
            print_done(global, client.rotate_ca(v1::CaRequest { force }).await?.into_inner())
        }
        Ca::Retire(Force { force }) => {
            print_done(global, client.retire_ca(v1::CaRequest { force }).await?.into_inner())
        }
        Ca::Status => {
            let status = client.get_ca(v1::Query {}).await?.into_inner();
            let dependents = [&status.nodes[..], &status.users].concat();
            let rotation = match (&status.retiring[..], dependents.len()) {
                ("", _) => "none is under way".to_owned(),
                (old, 0) => format!("nobody needs {old} any more; finish with `drover ca retire`"),
                (old, _) => format!("{old} is still needed by {}", some_of(&dependents, 20)),
            };
            global.output.print(&status, || {
                table(&[], [["CA".into(), status.current.clone()], ["Rotation".into(), rotation]])
            })
        }
    }
}

/// cluster-autoscaler reads its config and each PEM from a file, which a pod gets from a Secret.
fn save_as_secret(path: &Path, servers: &str, issued: v1::RenewResponse, key: &str) -> Outcome<()> {
    let file = |name: &str| format!("/etc/drover/{name}");
    // It dials one address, and checks the certificate against that. Every coordinator's has this name.
    let port = servers.rsplit_once(':').map_or("7443", |it| it.1);
    let address = format!("{}:{port}", drover_proto::SERVER_NAME);
    let config = json!({"address": address, "cacert": file("ca.crt"), "cert": file("tls.crt"), "key": file("tls.key")});
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "drover-autoscaler", "namespace": "kube-system"},
        "stringData": {"cloud-config": config.to_string(), "ca.crt": issued.ca, "tls.crt": issued.certificate, "tls.key": key},
    });
    let text = serde_saphyr::to_string(&secret).map_err(std::io::Error::other)?;
    Ok(durable::write(path, text.as_bytes(), durable::PRIVATE).map(drop)?)
}
