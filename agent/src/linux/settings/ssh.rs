//! Drover's lines in `authorized_keys`. Every other byte of the file stays.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{fs, io, thread};

use drover_proto::durable::{self, FileError, PRIVATE};
use drover_proto::text::error_chain;
use drover_spec::{HostSetting, NodeConfig};
use nix::unistd::{User, setfsgid, setfsuid};

use crate::linux::HostError;

/// Part of the key's comment. Only a line that ends in it is ever removed.
const SUFFIX: &str = " (added by Drover)";

fn keys(config: &NodeConfig) -> impl Iterator<Item = (&str, &str)> {
    config.host.iter().filter_map(|setting| match setting {
        HostSetting::SshKey { user, key } => Some((&**user, &**key)),
        _ => None,
    })
}

fn account(name: &str) -> Option<User> {
    User::from_name(name).ok().flatten().filter(|user| user.dir.is_dir())
}

/// Why the keys could not be brought from `from` to `to`. They are written too late for a revert.
pub fn problems(from: &NodeConfig, to: &NodeConfig) -> Vec<String> {
    let (had, wanted): (BTreeSet<_>, BTreeSet<_>) = (keys(from).collect(), keys(to).collect());
    let names: BTreeSet<_> = had.symmetric_difference(&wanted).map(|(user, _)| *user).collect();
    let problem = |name| match account(name) {
        Some(user) => as_user(&user, || probe(&user)).err().map(|error| error_chain(&error)),
        None => (wanted.difference(&had).any(|(user, _)| *user == name))
            .then(|| format!("this node has no user {name} with a home folder")),
    };
    names.into_iter().filter_map(problem).map(|problem| format!("sshKeys: {problem}")).collect()
}

/// Returns the files that changed. A user who has been deleted since needs no keys.
pub fn settle(from: &NodeConfig, to: &NodeConfig) -> Result<Vec<PathBuf>, HostError> {
    let names: BTreeSet<_> = keys(from).chain(keys(to)).map(|(user, _)| user).collect();
    let mut changed = Vec::new();
    for user in names.into_iter().filter_map(account) {
        let own: Vec<_> =
            keys(to).filter(|(name, _)| *name == user.name).map(|(_, key)| key).collect();
        changed.extend(as_user(&user, || rewrite(&user, &own))?);
    }
    Ok(changed)
}

/// With the user's own rights, which end with the thread: the folder is theirs to fill with links.
fn as_user<T: Send>(
    user: &User,
    work: impl FnOnce() -> Result<T, FileError> + Send,
) -> Result<T, HostError> {
    let run = || {
        setfsgid(user.gid);
        setfsuid(user.uid);
        work()
    };
    let outcome = thread::scope(|scope| scope.spawn(run).join());
    Ok(outcome.map_err(|_| HostError::Refused("cannot write SSH keys".into()))??)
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

#[cfg(test)]
mod tests {
    use super::*;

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
