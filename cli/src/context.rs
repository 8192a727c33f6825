//! `drover context`.

use std::fs;
use std::path::Path;

use drover_client::config::{DEFAULT, current, existing, folder, path, read};
use drover_proto::durable::{self, PRIVATE};
use drover_proto::v1::Done;
use serde_json::json;

use crate::args::{Context, Global};
use crate::failure::{Failure, Outcome, say};
use crate::output::{print_done, table};

fn switch_to(name: &str) -> Outcome<()> {
    durable::write(&folder().join("context"), format!("{name}\n").as_bytes(), PRIVATE)?;
    if std::env::var_os("DROVER_CONFIG").is_some_and(|it| !it.is_empty()) {
        say("warning: $DROVER_CONFIG is set and comes first; unset it");
    }
    Ok(())
}

fn names() -> Vec<String> {
    let files = fs::read_dir(folder().join("contexts")).into_iter().flatten().flatten();
    let names = files.filter_map(|it| Some(it.file_name().to_str()?.strip_suffix(".yaml")?.into()));
    let mut names: Vec<String> = names.chain([DEFAULT.into()]).collect();
    names.retain(|it| existing(it).is_ok());
    names.sort();
    names
}

fn add(global: &Global, name: &str, file: &Path) -> Outcome<String> {
    let (target, is_first) = (path(name)?, names().is_empty());
    if target.exists() {
        return Err(Failure::BadInput(format!(
            "the context {name} exists already; remove it first"
        )));
    }
    let mut credentials = read(file)?;
    credentials.server = global.server.clone().unwrap_or(credentials.server);
    durable::create_private_folder(&folder().join("contexts"))?;
    credentials.save(&target)?;
    if is_first {
        return switch_to(name).map(|()| format!("Added {name}, and it is now in use."));
    }
    Ok(format!("Added {name}. Switch to it with `drover context use {name}`."))
}

fn list(global: &Global) -> Outcome {
    let current = current()?;
    let server = |name: &str| Some(read(&path(name).ok()?).ok()?.server);
    let all: Vec<_> = names().into_iter().map(|it| (it == current, server(&it), it)).collect();
    let json = all
        .iter()
        .map(|(current, server, name)| json!({"name": name, "server": server, "current": current}));
    let rows = all.iter().cloned().map(|(current, server, name)| {
        [if current { "*" } else { "" }.into(), name, server.unwrap_or("(unreadable)".into())]
    });
    global.output.print(&Vec::from_iter(json), || match all.is_empty() {
        true => "There is none. Add one with `drover context add NAME admin.yaml`.".into(),
        false => table(&["IN USE", "NAME", "SERVER"], rows),
    })
}

pub fn run(command: Context, global: &Global) -> Outcome {
    let message = match command {
        Context::List => return list(global),
        Context::Add { name, file } => add(global, &name, &file)?,
        Context::Use { name } => {
            existing(&name)?;
            switch_to(&name).map(|()| format!("Now using {name}."))?
        }
        Context::Remove { name, consent } => {
            let path = existing(&name)?;
            consent.ask(&format!(
                "Delete {}? It may be your only copy of that key.",
                path.display()
            ))?;
            durable::remove(&path).map(|_| format!("Removed {name}."))?
        }
    };
    print_done(global, Done { message })
}
