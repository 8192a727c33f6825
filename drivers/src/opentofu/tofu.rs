//! Runs `tofu` in the call's folder, which the coordinator removes afterwards.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use drover_proto::durable::{self, PUBLIC};
use serde_json::{Value, json};

use super::module::LOCK_FILE;
use crate::error::Error;
use crate::protocol::Request;

pub struct Tofu {
    environment: BTreeMap<String, String>,
    cache: PathBuf,
}

impl Tofu {
    pub fn new(request: &Request) -> Result<Tofu, Error> {
        let credentials = variables(&request.credentials)?;
        let providers = request.cache.join("providers");
        fs::create_dir_all(&providers)?;
        let own = [
            ("TF_IN_AUTOMATION", "1".into()),
            ("TF_INPUT", "0".into()),
            ("TF_PLUGIN_CACHE_DIR", providers.display().to_string()),
            // The credentials come from the vault, not from whatever machine the coordinator runs on.
            ("AWS_EC2_METADATA_DISABLED", "true".into()),
            ("TF_VAR_credentials", json!(credentials).to_string()),
        ];
        let own = own.into_iter().map(|(name, value)| (name.to_owned(), value));
        Ok(Tofu { environment: own.chain(credentials).collect(), cache: request.cache.clone() })
    }

    /// A module keeps the providers that it first got. Otherwise the cache would gain each new release.
    pub fn init(&self, module: &str) -> Result<(), Error> {
        // One call's download must not replace a provider that another is starting.
        let turn = fs::File::create(self.cache.join("turn"))?;
        turn.lock()?;
        let kept = self.cache.join(format!("{module}.lock.hcl"));
        let has_own = Path::new(LOCK_FILE).exists();
        if !has_own && kept.exists() {
            fs::copy(&kept, LOCK_FILE)?;
        }
        self.run(&["init"], &[])?;
        if let (false, Ok(lock)) = (has_own, fs::read(LOCK_FILE)) {
            durable::write(&kept, &lock, PUBLIC).map_err(std::io::Error::other)?;
        }
        Ok(())
    }

    pub fn run(&self, command: &[&str], words: &[&str]) -> Result<String, Error> {
        let mut tofu = Command::new("tofu");
        tofu.args(command)
            .arg("-no-color")
            .args(words)
            .envs(&self.environment)
            .stdin(Stdio::null());
        let ran = tofu.output().map_err(|it| Error::Program("tofu", it))?;
        if ran.status.success() {
            return Ok(String::from_utf8_lossy(&ran.stdout).into_owned());
        }
        let said = String::from_utf8_lossy(&ran.stderr);
        let words = Vec::from_iter(said.split_whitespace()).join(" ");
        Err(Error::Refused(format!("tofu {}: {words}", command.join(" "))))
    }

    pub fn output(&self, state: &str, name: &str) -> Result<Value, Error> {
        let state: Value = serde_json::from_str(&fs::read_to_string(state)?)?;
        let value = state["outputs"][name].get("value").cloned();
        value.ok_or_else(|| Error::Refused(format!("the module has no output `{name}`")))
    }
}

/// Lines of `NAME=value`, as people keep them for a shell.
fn variables(text: &str) -> Result<BTreeMap<String, String>, Error> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).enumerate();
    let variable = |(index, line): (usize, &str)| {
        let pair = line.strip_prefix("export ").unwrap_or(line).split_once('=');
        let is_name = |it: &str| {
            !it.is_empty() && it.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
        };
        let (name, value) = pair.filter(|it| is_name(it.0.trim())).ok_or_else(|| {
            Error::Refused(format!("line {} of the credentials is not NAME=value", index + 1))
        })?;
        let value = value.trim();
        let unquoted = ['"', '\''].iter().find_map(|it| value.strip_prefix(*it)?.strip_suffix(*it));
        Ok((name.trim().to_owned(), unquoted.unwrap_or(value).to_owned()))
    };
    lines.filter(|(_, it)| !it.is_empty() && !it.starts_with('#')).map(variable).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_read_as_people_save_them_and_never_quoted() {
        let saved = variables("\u{feff}# ours\r\nexport A = \"x $y\"\r\n\r\nB=a=b").unwrap();
        assert_eq!(saved, [("A".into(), "x $y".into()), ("B".into(), "a=b".into())].into());
        assert_eq!(
            variables("hunter2").unwrap_err().to_string(),
            "line 1 of the credentials is not NAME=value"
        );
    }
}
