//! `backup` and `restore`. The file is encrypted here, so its passphrase never reaches the coordinator.

use std::io::{self, Read, Write};
use std::path::Path;

use age::armor::ArmoredReader;
use age::secrecy::SecretString;
use age::{DecryptError, Decryptor, Encryptor, IdentityFile, Recipient, pq, scrypt, x25519};
use drover_coordinator::backup::{Backup, KEY_FILE};
use drover_proto::text::some_of;
use drover_proto::{durable, v1};
use drover_spec::{Digest, Source};

use crate::args::{Global, StoreOptions};
use crate::client;
use crate::failure::{Failure, Outcome};
use crate::output::print_done;

const PASSPHRASE: &str = "DROVER_BACKUP_PASSPHRASE";
/// age's own usual cost, and its limit. Left alone, the library goes by this machine's speed, and a slower one would refuse the file.
const WORK_FACTOR: u8 = 18;
const MOST_WORK: u8 = 22;

fn read(path: &Path) -> Outcome<Vec<u8>> {
    std::fs::read(path)
        .map_err(|error| Failure::BadInput(format!("cannot read {}: {error}", path.display())))
}

/// The lines of a file of keys that are no comments.
fn key_lines(path: &Path) -> Outcome<Vec<String>> {
    let not_text = |_| Failure::BadInput(format!("{} is not a file of age keys", path.display()));
    let text = Source::from_bytes(String::new(), &read(path)?).map_err(not_text)?.text;
    Ok(text
        .lines()
        .map(str::trim)
        .filter(|it| !it.is_empty() && !it.starts_with('#'))
        .map(Into::into)
        .collect())
}

fn passphrase(is_new: bool) -> Outcome<SecretString> {
    let other_way = if is_new { ", or pass --recipient" } else { "" };
    let none = || {
        Failure::BadInput(format!(
            "the backup needs a passphrase; set ${PASSPHRASE}, or run this in a terminal{other_way}"
        ))
    };
    let ask = |question: &str| match io::IsTerminal::is_terminal(&io::stdin()) {
        true => rpassword::prompt_password(question).map_err(|_| none()),
        false => Err(none()),
    };
    let text = match std::env::var(PASSPHRASE).ok().filter(|it| !it.is_empty()) {
        Some(text) => text,
        None => {
            let text = ask("The backup's passphrase: ")?;
            if is_new && ask("Once more: ")? != text {
                return Err(Failure::BadInput(
                    "the two passphrases differ; nothing was written".into(),
                ));
            }
            text
        }
    };
    Some(text).filter(|it| !it.is_empty()).map(Into::into).ok_or_else(none)
}

/// A public key, or the private one.
#[expect(deprecated, reason = "X25519 keys are what age-keygen makes")]
fn recipient(key: &str) -> Option<Box<dyn Recipient>> {
    match (key.parse::<x25519::Recipient>(), key.parse::<pq::Recipient>()) {
        (Ok(key), _) => Some(Box::new(key)),
        (_, Ok(key)) => Some(Box::new(key)),
        _ => Some(IdentityFile::from_buffer(key.as_bytes()).ok()?.to_recipients().ok()?.pop()?),
    }
}

/// Each of `given` is a public key, or a file of keys. An error quotes neither, since it may be a private one.
fn recipients(given: &[String]) -> Outcome<Vec<Box<dyn Recipient>>> {
    if given.is_empty() {
        let mut recipient = scrypt::Recipient::new(passphrase(true)?);
        recipient.set_work_factor(WORK_FACTOR);
        return Ok(vec![Box::new(recipient)]);
    }
    let unusable = || {
        Failure::BadInput("--recipient takes a key that starts with age1, or a file of such keys; make one with `age-keygen`".into())
    };
    let mut all: Vec<Box<dyn Recipient>> = Vec::new();
    for text in given {
        let lines = if Path::new(text).is_file() {
            key_lines(text.as_ref())?
        } else {
            vec![text.trim().into()]
        };
        for line in Some(lines).filter(|it| !it.is_empty()).ok_or_else(unusable)? {
            all.push(recipient(&line).ok_or_else(unusable)?);
        }
    }
    Ok(all)
}

pub async fn backup(global: &Global, path: &Path, given: &[String]) -> Outcome {
    if path.metadata().is_ok_and(|present| !present.is_file()) {
        return Err(Failure::BadInput(format!("{} is not a file", path.display())));
    }
    let recipients = recipients(given)?;
    let encryptor =
        Encryptor::with_recipients(recipients.iter().map(|it| &**it)).map_err(io::Error::other)?;
    let mut client = client::connect(global).await?;
    let mut chunks = client.backup(v1::Query {}).await?.into_inner();
    let mut plain = Vec::new();
    while let Some(chunk) = chunks.message().await? {
        plain.extend(chunk.bytes);
    }
    // An older backup at this path is replaced only by one that is whole.
    let lacks_key = Backup::read(&plain).map_err(crate::coordinator::failure)?.lacks_key();
    let mut writer = encryptor.wrap_output(Vec::new())?;
    writer.write_all(&plain)?;
    durable::write(path, &writer.finish()?, durable::PRIVATE)?;
    // If this fails, `status` only goes on asking for a backup.
    drop(client.confirm_backup(v1::Chunk { bytes: Digest::of(&plain).to_string().into() }).await);
    let (shown, opener) = (
        path.display(),
        if given.is_empty() { "its passphrase" } else { "a recipient's private key" },
    );
    if lacks_key {
        return Err(Failure::Failed(format!(
            "wrote {shown}, but its secrets cannot be read without {KEY_FILE}, which the coordinator did not give; see `drover status`"
        )));
    }
    print_done(
        global,
        v1::Done {
            message: format!("Wrote {shown}. With {opener}, it is all that a restore needs."),
        },
    )
}

/// An earlier release's backups are not encrypted.
fn decrypt(file: Vec<u8>, identity: Option<&Path>) -> Outcome<Vec<u8>> {
    if !file.starts_with(b"age-encryption.org/")
        && !file.trim_ascii_start().starts_with(b"-----BEGIN AGE")
    {
        return Ok(file);
    }
    let bad = |why: &str| Failure::BadInput(why.into());
    let damaged = || bad("the backup is damaged or cut short; use another copy");
    let decryptor =
        Decryptor::new_buffered(ArmoredReader::new(&file[..])).map_err(|_| damaged())?;
    let opened = if decryptor.is_scrypt() {
        let mut identity = scrypt::Identity::new(passphrase(false)?);
        identity.set_max_work_factor(MOST_WORK);
        decryptor.decrypt([&identity as _].into_iter())
    } else {
        let path = identity.ok_or_else(|| {
            bad("the backup is encrypted to an age key; name that key's file with --identity")
        })?;
        let keys = IdentityFile::from_buffer(key_lines(path)?.join("\n").as_bytes())
            .ok()
            .and_then(|it| it.into_identities().ok())
            .filter(|it| !it.is_empty());
        let keys = keys.ok_or_else(|| {
            bad("--identity takes a file of private keys, as `age-keygen` writes it")
        })?;
        decryptor.decrypt(keys.iter().map(|it| &**it as _))
    };
    let mut plain = Vec::new();
    match opened {
        Ok(mut reader) => reader.read_to_end(&mut plain).map(|_| plain).map_err(|_| damaged()),
        Err(DecryptError::DecryptionFailed | DecryptError::NoMatchingKeys) => {
            Err(bad("that passphrase or key does not open the backup"))
        }
        Err(_) => Err(damaged()),
    }
}

pub async fn restore(
    global: &Global,
    path: &Path,
    identity: Option<&Path>,
    store: StoreOptions,
) -> Outcome {
    let backup =
        Backup::read(&decrypt(read(path)?, identity)?).map_err(crate::coordinator::failure)?;
    let restored = backup
        .restore(&store.data_dir, store.etcd().as_ref())
        .await
        .map_err(crate::coordinator::failure)?;
    let mut message = format!(
        "Restored, with a new admin.yaml in {}; no older copy and no token works.",
        store.data_dir.display()
    );
    if restored.lacks_key {
        message += &format!(" Its secrets need the old {KEY_FILE} in that folder.");
    }
    if !restored.pools.is_empty() {
        message += &format!(
            " Make new user data or tokens for these pools: {}.",
            Vec::from_iter(restored.pools).join(", ")
        );
    }
    if !restored.suspended_users.is_empty() {
        message += &format!(
            " These users are shut out until `drover user allow`: {}.",
            some_of(&restored.suspended_users, 20)
        );
    }
    message += " Start the coordinator at the old address (with the package, `systemctl enable --now drover-coordinator`). No node is changed until the next apply.";
    print_done(global, v1::Done { message })
}
