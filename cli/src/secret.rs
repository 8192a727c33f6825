//! `secret`. A value comes from a file or standard input, and is never an argument or printed.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use drover_coordinator::MAX_SECRET_BYTES;
use drover_proto::v1;

use crate::args::{Global, Secret};
use crate::client;
use crate::failure::{Failure, Outcome};
use crate::output::{print_done, table};

pub async fn run(command: Secret, global: &Global) -> Outcome {
    let done = match command {
        Secret::Set { name, file } => {
            let value = read(file.as_deref().filter(|path| *path != Path::new("-")))?;
            client::connect(global)
                .await?
                .set_secret(v1::SetSecretRequest { name, value, is_new: false })
                .await?
        }
        Secret::Remove { name, consent } => {
            consent.ask_about(global, &format!("Delete the secret {name}?")).await?;
            client::connect(global).await?.remove_secret(v1::SecretRequest { name }).await?
        }
        Secret::List => {
            let list =
                client::connect(global).await?.list_secrets(v1::Query {}).await?.into_inner();
            let row = |it: &v1::SecretStatus| {
                let applied = it.applied_version.map_or("-".into(), |version| version.to_string());
                [it.name.clone(), it.version.to_string(), applied, it.updated.clone()]
            };
            let text =
                || table(&["NAME", "VERSION", "APPLIED", "UPDATED"], list.secrets.iter().map(row));
            return global.output.print(&list.secrets, text);
        }
    };
    print_done(global, done.into_inner())
}

/// One byte past the limit is enough for the coordinator to refuse it.
fn read(file: Option<&Path>) -> Outcome<Vec<u8>> {
    let source: Box<dyn Read> = match file {
        Some(path) => Box::new(File::open(path).map_err(|error| {
            Failure::BadInput(format!("cannot read {}: {error}", path.display()))
        })?),
        None if io::stdin().is_terminal() => {
            return Err(Failure::BadInput(
                "typing it would show it; pipe it in, or pass --file".into(),
            ));
        }
        None => Box::new(io::stdin()),
    };
    let mut value = Vec::new();
    source.take(MAX_SECRET_BYTES as u64 + 1).read_to_end(&mut value)?;
    Ok(value)
}
