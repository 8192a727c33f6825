//! A real `drover serve`, and the `drover` command pointed at it.

use std::path::PathBuf;
use std::process::Command;

use drover_proto::credentials::Credentials;
use serde_json::Value;
use tempfile::TempDir;

use crate::process::{memory_mib, word_after};
use crate::{Background, Ran, eventually};

/// One of the workspace's programs, from the same build as the caller.
pub fn binary(name: &str) -> PathBuf {
    let own = std::env::current_exe().unwrap();
    let found =
        own.ancestors().skip(1).take(2).map(|folder| folder.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built; run `cargo build --workspace` first"))
}

pub struct Coordinator {
    pub folder: TempDir,
    pub address: String,
    pub options: Vec<String>,
    pub environment: Vec<(String, String)>,
    pub process: Option<Background>,
    /// Of backups.
    pub passphrase: String,
    earlier_logs: String,
}

impl Coordinator {
    /// On a port of the system's choosing, which it keeps across restarts.
    pub fn start(host: &str, options: &[&str]) -> Coordinator {
        let mut coordinator = Coordinator::stopped(host, options);
        coordinator.restart();
        coordinator
    }

    pub fn stopped(host: &str, options: &[&str]) -> Coordinator {
        Coordinator {
            folder: TempDir::new().unwrap(),
            address: format!("{host}:0"),
            options: options.iter().map(|option| (*option).to_owned()).collect(),
            environment: Vec::new(),
            process: None,
            passphrase: "correct horse".into(),
            earlier_logs: String::new(),
        }
    }

    pub fn credentials(&self, file: &str) -> Credentials {
        serde_saphyr::from_str(&std::fs::read_to_string(self.folder.path().join(file)).unwrap())
            .unwrap()
    }

    /// A line of the process's `/proc` status, such as `VmRSS`, in MiB.
    pub fn memory(&self, field: &str) -> f64 {
        memory_mib(self.process.as_ref().unwrap().pid(), field)
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn kill(&mut self) {
        self.earlier_logs = self.log();
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.kill();
        let mut command = Command::new(binary("drover"));
        command
            .args(["serve", "--listen", &self.address, "--data-dir"])
            .arg(self.data())
            .args(&self.options)
            .envs(self.environment.clone());
        let process =
            self.process.insert(Background::start(command.env_remove("JOURNAL_STREAM"), ""));
        eventually("the coordinator listens", 30, || {
            assert!(process.is_running(), "{}", process.so_far().text());
            let log = process.so_far().stderr;
            let address =
                log.split_once("listening on ").and_then(|(_, rest)| rest.split_once(';'));
            address.map(|(address, _)| self.address = address.to_owned()).is_some()
        });
    }

    /// Loses the data folder, and starts again from `backup`. Returns what `drover restore` said.
    #[track_caller]
    pub fn restore(&mut self, backup: &str) -> Ran {
        self.kill();
        std::fs::remove_dir_all(self.data()).unwrap();
        let said = self.drover(&["restore", backup, "--data-dir", "data"]).ok();
        self.restart();
        said
    }

    pub fn log(&self) -> String {
        self.earlier_logs.clone()
            + &self.process.as_ref().map(|process| process.so_far().stderr).unwrap_or_default()
    }

    pub fn metrics_url(&self) -> String {
        let url = || word_after(&self.process.as_ref().unwrap().so_far().stderr, "metrics are at ");
        eventually("it serves its metrics", 30, || url().is_some());
        url().unwrap()
    }

    pub fn spawn(&self, arguments: &[&str], input: &str) -> Background {
        let mut command = Command::new(binary("drover"));
        command
            .current_dir(self.folder.path())
            .env("DROVER_CONFIG", self.data().join("admin.yaml"))
            .env("DROVER_BACKUP_PASSPHRASE", &self.passphrase);
        Background::start(command.args(arguments), input)
    }

    #[track_caller]
    pub fn drover(&self, arguments: &[&str]) -> Ran {
        self.spawn(arguments, "").wait()
    }

    /// Runs a command on `spec`, which is saved as `cluster.yaml`.
    pub fn spawn_on(&self, spec: &str, arguments: &[&str]) -> Background {
        std::fs::write(self.folder.path().join("cluster.yaml"), spec).unwrap();
        self.spawn(&[arguments, &["-f", "cluster.yaml"]].concat(), "")
    }

    #[track_caller]
    pub fn apply(&self, spec: &str) -> Ran {
        self.start_apply(spec).wait()
    }

    /// Returns once the spec has been read, so that the next one may be written.
    pub fn start_apply(&self, spec: &str) -> Background {
        let mut apply = self.spawn_on(spec, &["apply", "--yes"]);
        eventually("apply shows its plan", 60, || {
            !apply.is_running() || !apply.so_far().stdout.is_empty()
        });
        apply
    }

    #[track_caller]
    pub fn plan(&self, spec: &str) -> Ran {
        self.spawn_on(spec, &["plan"]).wait()
    }

    #[track_caller]
    pub fn plan_json(&self, spec: &str) -> Value {
        self.spawn_on(spec, &["plan", "-o", "json"]).wait().json()
    }

    #[track_caller]
    pub fn token(&self, options: &[&str]) -> String {
        self.drover(&[&["token", "create"], options].concat()).line()
    }

    #[track_caller]
    pub fn json(&self, command: &str) -> Value {
        self.drover(&[command, "-o", "json"]).json()
    }

    /// The node's entry in `drover nodes`, or null.
    #[track_caller]
    pub fn node(&self, name: &str) -> Value {
        self.json("nodes")
            .as_array()
            .unwrap()
            .iter()
            .find(|node| node["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn outcomes(&self) -> Vec<String> {
        self.json("history")
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["outcome"].as_str().unwrap().to_owned())
            .collect()
    }

    #[track_caller]
    pub fn await_status(&self, words: &[&str]) {
        eventually(&format!("the status says {words:?}"), 90, || {
            let status = self.drover(&["status"]).line();
            words.iter().all(|word| status.contains(word))
        });
    }
}

impl Drop for Coordinator {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- coordinator log\n{}",
                lines[lines.len().saturating_sub(60)..].join("\n")
            );
        }
        if std::thread::panicking() && self.process.is_some() {
            eprintln!("--- status\n{}", self.spawn(&["status"], "").wait().text());
        }
    }
}
