//! Drover's lines in `authorized_keys`. Every other byte of the file stays.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{fs, io};

use async_trait::async_trait;
use drover_proto::durable::{self, FileError, PRIVATE};
use drover_proto::text::error_chain;
use drover_proto::v1::Rival;
use drover_spec::host::SshKey;
use drover_spec::{HostSetting, NodeConfig};
use nix::unistd::{User, setfsgid, setfsuid};
use tokio::process::Command;

use super::part::{Check, Layer, Part};
use crate::host::{Repairs, Transition};
use crate::sys::error::HostError;
use crate::sys::{program, thread};

/// Part of the key's comment. Only a line that ends in it is ever removed.
const SUFFIX: &str = " (added by Drover)";

/// A key acts only at a login, so it is written once the trial is confirmed.
pub struct SshKeys;

#[async_trait]
impl Part for SshKeys {
    fn layer(&self) -> Layer {
        Layer::Machine
    }

    async fn check(&self, check: &mut Check<'_>) -> Result<(), HostError> {
        if check.changes_host() {
            check.result.problems.extend(problems(check.confirmed, check.candidate).await);
            let known = find_rivals(check.confirmed).await;
            check.refuse_new_rivals(&known, find_rivals(check.candidate).await);
        }
        Ok(())
    }

    async fn commit(&self, change: &Transition) -> Result<(), HostError> {
        settle(&change.confirmed, &change.candidate, &mut Vec::new()).await
    }

    async fn repair(&self, confirmed: &NodeConfig, repairs: &mut Repairs) -> Result<(), HostError> {
        let mut written = Vec::new();
        let outcome = settle(&NodeConfig::default(), confirmed, &mut written).await;
        repairs.note_rewritten(written);
        outcome
    }

    async fn rivals(&self, confirmed: &NodeConfig) -> Result<Vec<Rival>, HostError> {
        Ok(find_rivals(confirmed).await)
    }
}

fn keys(config: &NodeConfig) -> impl Iterator<Item = (&str, &str)> {
    config.host.iter().filter_map(|setting| match setting {
        HostSetting::SshKey(SshKey { user, key }) => Some((&**user, &**key)),
        _ => None,
    })
}

fn account(name: &str) -> Option<User> {
    User::from_name(name).ok().flatten().filter(|user| user.dir.is_dir())
}

/// Why the keys could not be brought from `from` to `to`. They are written too late for a revert.
async fn problems(from: &NodeConfig, to: &NodeConfig) -> Vec<String> {
    let mut problems = Vec::new();
    for name in changed_users(from, to) {
        problems.extend(match as_user(name, probe).await {
            Ok(None) => (keys(to).any(|it| it.0 == name && !keys(from).any(|had| had == it)))
                .then(|| format!("this node has no user {name} with a home folder")),
            outcome => outcome.err().map(|error| error_chain(&error)),
        });
    }
    problems.iter().map(|problem| format!("sshKeys: {problem}")).collect()
}

fn changed_users<'a>(from: &'a NodeConfig, to: &'a NodeConfig) -> BTreeSet<&'a str> {
    let (had, wanted): (BTreeSet<_>, BTreeSet<_>) = (keys(from).collect(), keys(to).collect());
    had.symmetric_difference(&wanted).map(|(user, _)| *user).collect()
}

/// Why sshd would not let this key in as it is written.
async fn rival(name: &str, key: &str) -> Option<String> {
    let (path, present) = as_user(name, read).await.ok()??;
    if let Some(line) = earlier_line(&String::from_utf8_lossy(&present), key) {
        return Some(format!(
            "line {line} of {} has the same key with other options, and sshd goes by that; remove it",
            path.display()
        ));
    }
    let about = format!("user={name},host=localhost,addr=127.0.0.1");
    let settings = program::stdout(Command::new("sshd").args(["-T", "-C", &about])).await.ok()?;
    let usual = [".ssh/authorized_keys", "%h/.ssh/authorized_keys", &path.to_string_lossy()];
    let hides = |line: &&str| match line.split_once(' ') {
        Some(("authorizedkeysfile", files)) => {
            !files.split(' ').any(|it| usual.contains(&&*it.replace("%u", name)))
        }
        Some(("pubkeyauthentication", "no")) => true,
        Some(("permitrootlogin", "no")) => name == "root",
        _ => false,
    };
    settings.lines().find(hides).map(|line| format!("sshd's config has `{line}`; change that"))
}

/// The number of someone else's line that has the key, but other options.
fn earlier_line(present: &str, key: &str) -> Option<usize> {
    let parts = |line: &'_ str| {
        let (before, rest) = line.trim().split_once(" AAAA")?;
        Some((before.to_owned(), rest.split(' ').next()?.to_owned()))
    };
    let (options, data) = parts(key)?;
    let theirs = present.lines().take_while(|it| !it.ends_with(SUFFIX)).zip(1..);
    let same_key = theirs
        .filter(|(it, _)| !it.starts_with('#'))
        .filter_map(|(it, number)| Some((parts(it)?, number)));
    same_key
        .filter(|(it, _)| it.1 == data)
        .take(1)
        .find(|(it, _)| it.0 != options)
        .map(|(_, number)| number)
}

/// With the user's own rights, which end with the thread: the folder is theirs to fill with links.
/// `None` if there is no such user.
async fn as_user<T: Send + 'static>(
    name: &str,
    work: impl FnOnce(&User) -> Result<T, FileError> + Send + 'static,
) -> Result<Option<T>, HostError> {
    let home = PathBuf::from(format!("~{name}/.ssh"));
    let name = name.to_owned();
    let run = move || {
        let Some(user) = account(&name) else { return Ok(None) };
        setfsgid(user.gid);
        setfsuid(user.uid);
        work(&user).map(Some)
    };
    thread::on_path(&home, run).await
}

fn read(user: &User) -> Result<(PathBuf, Vec<u8>), FileError> {
    let path = user.dir.join(".ssh/authorized_keys");
    let path = fs::canonicalize(&path).unwrap_or(path);
    let present = match fs::metadata(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        // Reading a pipe would never end.
        Ok(about) if !about.is_file() => Err(io::Error::other("it is not a file")),
        _ => fs::read(&path),
    };
    Ok((path.clone(), present.map_err(FileError::on("read", &path))?))
}

fn probe(user: &User) -> Result<(), FileError> {
    let (path, _) = read(user)?;
    let folder = path.ancestors().skip(1).find(|it| it.exists()).unwrap_or(&user.dir);
    // The file has no name, so nothing shows in the folder.
    tempfile::tempfile_in(folder).map(drop).map_err(FileError::on("write in", folder))
}

fn rewrite(user: &User, keys: &[&str]) -> Result<Option<PathBuf>, FileError> {
    let (path, present) = read(user)?;
    let Some(wanted) = with_keys(&present, keys) else { return Ok(None) };
    durable::create_private_folder(&user.dir.join(".ssh"))?;
    durable::write(&path, &wanted, PRIVATE).map(|_| Some(path))
}

/// `None` if it has just these already, wherever they stand.
fn with_keys(present: &[u8], keys: &[&str]) -> Option<Vec<u8>> {
    let lines = present.split_inclusive(|byte| *byte == b'\n');
    let (ours, theirs): (Vec<_>, Vec<_>) =
        lines.partition(|it| it.trim_ascii_end().ends_with(SUFFIX.as_bytes()));
    let wanted: String = keys.iter().map(|key| format!("{key}{SUFFIX}\n")).collect();
    if ours.concat() == wanted.as_bytes() {
        return None;
    }
    let mut file = theirs.concat();
    file.extend(
        (file.last().is_some_and(|byte| *byte != b'\n') && !keys.is_empty()).then_some(b'\n'),
    );
    file.extend(wanted.bytes());
    Some(file)
}

/// Writes the keys of the users for whom the two differ. A user who has been deleted since needs no keys.
async fn settle(
    from: &NodeConfig,
    to: &NodeConfig,
    changed: &mut Vec<PathBuf>,
) -> Result<(), HostError> {
    let mut outcome = Ok(());
    for name in changed_users(from, to) {
        let own: Vec<_> =
            keys(to).filter(|(user, _)| *user == name).map(|(_, key)| key.to_owned()).collect();
        let write =
            move |user: &User| rewrite(user, &own.iter().map(String::as_str).collect::<Vec<_>>());
        outcome =
            outcome.and(as_user(name, write).await.map(|path| changed.extend(path.flatten())));
    }
    outcome
}

async fn find_rivals(config: &NodeConfig) -> Vec<Rival> {
    let mut rivals = Vec::new();
    for setting in &config.host {
        if let HostSetting::SshKey(SshKey { user, key }) = setting
            && let Some(why) = rival(user, key).await
        {
            rivals.push(Rival {
                setting: setting.name(),
                value: Some("(not in force)".into()),
                why,
            });
        }
    }
    rivals
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_earlier_line_with_other_options_is_a_rival() {
        let key = "ssh-ed25519 AAAA1 ours";
        assert_eq!(earlier_line("# a\ncommand=\"true\" ssh-ed25519 AAAA1 old\n", key), Some(2));
        assert_eq!(earlier_line("ssh-ed25519 AAAA1 old\nrestrict ssh-ed25519 AAAA2\n", key), None);
    }

    #[test]
    fn only_drovers_lines_come_and_go() {
        let theirs = b"# caf\xe9\r\nssh-ed25519 AAAA1 same\n";
        let added = with_keys(&theirs[..theirs.len() - 1], &["ssh-ed25519 AAAA1 same"]).unwrap();
        assert_eq!(added, [&theirs[..], b"ssh-ed25519 AAAA1 same (added by Drover)\n"].concat());
        assert_eq!(
            with_keys(&[&added[..], b"later\n"].concat(), &["ssh-ed25519 AAAA1 same"]),
            None
        );
        assert_eq!(with_keys(&added, &[]).unwrap(), theirs);
    }
}
