//! Contexts: one config for each cluster in the user's config folder, and a file that names the one in use.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use drover_proto::credentials::Credentials;
use drover_proto::durable::{self, PRIVATE};
use drover_proto::v1::Done;
use drover_spec::Source;
use drover_spec::names::check_pool_name;
use drover_spec::text::quote;
use serde_json::json;

use crate::args::{Context, Global};
use crate::failure::{Failure, Outcome, say};
use crate::output::{print_done, table};

/// The one that is in use until another is chosen.
const DEFAULT: &str = "default";

fn folder() -> PathBuf {
    dirs::config_dir().unwrap_or_default().join("drover")
}

fn path(name: &str) -> Outcome<PathBuf> {
    match name {
        DEFAULT => Ok(folder().join("config.yaml")),
        _ if check_pool_name(name).is_ok() => Ok(folder().join(format!("contexts/{name}.yaml"))),
        _ => Err(Failure::BadInput(format!(
            "{} is no name for a context; use letters, digits, `-`, `_` and `.`",
            quote(name)
        ))),
    }
}

fn current() -> Outcome<String> {
    match fs::read_to_string(folder().join("context")) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(DEFAULT.into()),
        // Guessing could send a change to the wrong cluster.
        read => Ok(read
            .map_err(durable::FileError::on("read", &folder().join("context")))?
            .trim()
            .into()),
    }
}

fn existing(name: &str) -> Outcome<PathBuf> {
    let unknown =
        || Failure::BadInput(format!("there is no context {name}; see `drover context list`"));
    Some(path(name)?).filter(|it| it.exists()).ok_or_else(unknown)
}

/// The config of this context, or of the one that was in use when the command began.
pub fn config(name: Option<&str>) -> Outcome<PathBuf> {
    // A command that reconnects must stay with its cluster, whatever another terminal has chosen since.
    static FIRST: OnceLock<String> = OnceLock::new();
    let in_use = match (name, FIRST.get()) {
        (Some(name), _) => return existing(name),
        (None, Some(first)) => first,
        (None, None) => current().map(|it| FIRST.get_or_init(|| it))?,
    };
    if in_use == DEFAULT { path(DEFAULT) } else { existing(in_use) }
}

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

pub fn read(path: &Path) -> Outcome<Credentials> {
    let hint = "give a copy of admin.yaml from the coordinator's data folder to `drover context add`, --config or $DROVER_CONFIG";
    let bytes = std::fs::read(path).map_err(|error| {
        Failure::BadInput(format!("cannot read {}: {error}; {hint}", path.display()))
    })?;
    // The parser's own message would quote the file, and with it the key.
    let parsed = Source::from_bytes(String::new(), &bytes)
        .ok()
        .and_then(|file| serde_saphyr::from_str(&file.text).ok());
    parsed.ok_or_else(|| {
        Failure::BadInput(format!(
            "{} does not hold `server`, `ca`, `certificate` and `key`; {hint}",
            path.display()
        ))
    })
}
