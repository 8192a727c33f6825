//! One file and its passphrase bring everything back, and nothing that was ended.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use drover_tests::fleet::{self, Agent, RUNTIME};
use drover_tests::lab::repository;
use drover_tests::{Coordinator, eventually, run};

use crate::coordinator;

#[test]
fn a_restore_brings_the_secrets_back_and_revives_no_user_token_or_node() {
    let mut coordinator = coordinator();
    let agents = fleet::start(&coordinator, 2);
    let set = |it: &Coordinator| it.spawn(&["secret", "set", "token"], "hunter2").wait().ok();
    set(&coordinator);
    coordinator.apply(&fleet::spec("host: {files: [{path: /srv/a, secret: token}]}")).ok();
    for name in ["left", "stayed"] {
        coordinator.drover(&["user", "add", name, "--role", "admin"]).ok();
    }
    let token = coordinator.token(&["--pool", "all"]);
    coordinator.drover(&["backup", "saved"]).ok();
    fs::copy(coordinator.data().join("admin.yaml"), coordinator.folder.path().join("old.yaml"))
        .unwrap();
    coordinator.drover(&["user", "revoke", "left", "--yes"]).ok();
    coordinator.drover(&["node", "remove", "w2", "--yes"]).ok();
    eventually("w2 knows", 20, || agents[1].fault().is_some_and(|it| it.contains("was removed")));

    coordinator.restore("saved").says(&["these pools: all", "left, stayed"]);
    set(&coordinator).says(&["has that value already"]);
    let status = |config| coordinator.drover(&["status", "--config", config]);
    status("old.yaml").exits(1).says(&["have been revoked"]);
    coordinator.drover(&["user", "allow", "stayed"]).ok();
    status("stayed.yaml").ok();
    status("left.yaml").exits(1).says(&["drover user allow left"]);
    let refusal =
        RUNTIME.block_on(Agent::new("w3").join(&coordinator.address, &token)).unwrap_err();
    assert!(refusal.to_string().contains("does not know this token"), "{refusal}");
    eventually("only w1 is back", 90, || {
        coordinator.node("w1")["connected"] == true && coordinator.node("w2").is_null()
    });
}

#[test]
fn a_backup_is_never_in_the_clear_and_age_itself_opens_it() {
    let mut coordinator = coordinator();
    coordinator.apply(&fleet::spec("")).ok();
    let folder = coordinator.folder.path().to_owned();
    let age = |program: &str, arguments: &[&str]| {
        run(Command::new(program).args(arguments).current_dir(&folder), "").line()
    };
    coordinator.passphrase.clear();
    coordinator.drover(&["backup", "saved"]).exits(2).says(&["DROVER_BACKUP_PASSPHRASE"]);
    assert!(!folder.join("saved").exists());

    age("age-keygen", &["-o", "key"]);
    age("age-keygen", &["-o", "other"]);
    coordinator
        .drover(&["backup", "saved", "--recipient", &age("age-keygen", &["-y", "key"])])
        .ok();
    assert!(
        !String::from_utf8_lossy(&fs::read(folder.join("saved")).unwrap()).contains("PRIVATE KEY")
    );
    assert!(age("age", &["--decrypt", "--identity", "key", "saved"]).contains("PRIVATE KEY"));
    let restore = |more: &[&str]| {
        coordinator.drover(&[&["restore", "saved", "--data-dir", "new"], more].concat())
    };
    restore(&[]).exits(2).says(&["--identity"]);
    restore(&["--identity", "other"]).exits(2).says(&["does not open"]);
    let from_windows = format!(
        "\u{feff}{}",
        fs::read_to_string(folder.join("key")).unwrap().replace('\n', "\r\n")
    );
    fs::write(folder.join("key"), from_windows).unwrap();
    restore(&["--identity", "key"]).ok();
}

#[test]
fn a_damaged_backup_or_a_used_store_is_refused() {
    let mut coordinator = coordinator();
    coordinator.apply(&fleet::spec("")).ok();
    coordinator.drover(&["backup", "whole"]).ok();
    let folder = coordinator.folder.path().to_owned();
    assert_eq!(folder.join("whole").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let restore = |it: &Coordinator, file, into| it.drover(&["restore", file, "--data-dir", into]);

    let earlier = fs::read_to_string(repository("tests/fixtures/format-1/backup")).unwrap();
    let mut bad = vec![
        (Vec::new(), "not a file from"),
        (earlier.replacen("backup 1", "backup 99", 1).into(), "newer"),
    ];
    for whole in [fs::read(folder.join("whole")).unwrap(), earlier.into()] {
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 1;
        bad.extend([(whole[..whole.len() - 9].to_vec(), "cut short"), (flipped, "damaged")]);
    }
    for (bytes, why) in bad {
        fs::write(folder.join("bad"), bytes).unwrap();
        restore(&coordinator, "bad", "new").exits(2).says(&[why]);
        assert!(!folder.join("new").exists());
    }
    restore(&coordinator, "whole", "data").exits(1).says(&["another coordinator"]);
    restore(&coordinator, "whole", "new").ok();
    restore(&coordinator, "whole", "new").exits(1).says(&["already holds"]);
    coordinator.passphrase.push('!');
    restore(&coordinator, "whole", "another").exits(2).says(&["does not open"]);

    let mut restored = Coordinator::stopped("127.0.0.1", &[]);
    fs::rename(folder.join("new"), restored.data()).unwrap();
    restored.restart();
    assert_eq!(restored.json("history"), coordinator.json("history"));
}
