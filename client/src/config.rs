//! Where the config of each cluster is: in the user's config folder, beside a file that names the one in use.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use drover_proto::credentials::Credentials;
use drover_proto::durable;
use drover_spec::Source;
use drover_spec::names::check_pool_name;
use drover_spec::text::quote;

use crate::failure::{Failure, Outcome};

/// The one that is in use until another is chosen.
pub const DEFAULT: &str = "default";

pub fn folder() -> PathBuf {
    dirs::config_dir().unwrap_or_default().join("drover")
}

pub fn path(name: &str) -> Outcome<PathBuf> {
    match name {
        DEFAULT => Ok(folder().join("config.yaml")),
        _ if check_pool_name(name).is_ok() => Ok(folder().join(format!("contexts/{name}.yaml"))),
        _ => Err(Failure::BadInput(format!(
            "{} is no name for a context; use letters, digits, `-`, `_` and `.`",
            quote(name)
        ))),
    }
}

pub fn current() -> Outcome<String> {
    match fs::read_to_string(folder().join("context")) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(DEFAULT.into()),
        // Guessing could send a change to the wrong cluster.
        read => Ok(read
            .map_err(durable::FileError::on("read", &folder().join("context")))?
            .trim()
            .into()),
    }
}

pub fn existing(name: &str) -> Outcome<PathBuf> {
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
