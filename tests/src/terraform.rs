//! Real OpenTofu or Terraform, with the built provider in a mirror.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;

use crate::lab::{self, lab, repository};
use crate::{Background, Coordinator, Ran, binary, run};

pub const REQUIREMENT: &str = r#"terraform {
  required_providers {
    drover = { source = "drover/drover" }
  }
}"#;

/// `name` is `tofu` or `terraform`.
pub fn program(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| lab(&["terraform"]).line().into());
    FOLDER.join(name)
}

static SETTINGS: LazyLock<PathBuf> = LazyLock::new(|| {
    let [small, mirror, settings] =
        ["provider", "mirror", "terraformrc"].map(|it| lab::folder().join(it));
    // Every command takes its digest.
    run(Command::new("strip").arg("-o").arg(&small).arg(binary("terraform-provider-drover")), "")
        .ok();
    let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let mut add = Command::new(repository("packaging/mirror"));
    run(add.arg(small).args([env!("CARGO_PKG_VERSION"), arch]).arg(&mirror), "").ok();
    let text =
        format!("provider_installation {{\n filesystem_mirror {{\n path = {mirror:?}\n }}\n}}");
    std::fs::write(&settings, text).unwrap();
    settings
});

pub struct Module {
    program: PathBuf,
    pub folder: TempDir,
    /// `$DROVER_CONFIG`.
    pub config: PathBuf,
}

impl Module {
    pub fn new(name: &str, coordinator: &Coordinator) -> Module {
        let config = coordinator.data().join("admin.yaml");
        let module = Module { program: program(name), folder: TempDir::new().unwrap(), config };
        module.write("").run(&["init"]).ok();
        module
    }

    pub fn write(&self, text: &str) -> &Module {
        std::fs::write(self.folder.path().join("main.tf"), format!("{REQUIREMENT}\n{text}\n"))
            .unwrap();
        self
    }

    pub fn spawn(&self, arguments: &[&str]) -> Background {
        let mut command = Command::new(&self.program);
        command.current_dir(self.folder.path()).args(arguments).env("DROVER_CONFIG", &self.config);
        command.env("TF_CLI_CONFIG_FILE", &*SETTINGS).env("TMPDIR", self.folder.path());
        command.envs([
            ("CHECKPOINT_DISABLE", "1"),
            ("TF_INPUT", "0"),
            ("TF_CLI_ARGS", "-no-color"),
        ]);
        Background::start(&mut command, "")
    }

    /// Its output is on one line, since the tool wraps it.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Ran {
        let mut ran = self.spawn(arguments).wait();
        for text in [&mut ran.stdout, &mut ran.stderr] {
            *text = Vec::from_iter(text.split_whitespace()).join(" ");
        }
        ran
    }

    #[track_caller]
    pub fn try_apply(&self) -> Ran {
        self.run(&["apply", "-auto-approve"])
    }

    /// The next plan must be empty.
    #[track_caller]
    pub fn apply(&self) -> Ran {
        let applied = self.try_apply().ok();
        self.plan().ok();
        applied
    }

    /// Exits with 2 if there are changes.
    #[track_caller]
    pub fn plan(&self) -> Ran {
        self.run(&["plan", "-detailed-exitcode"])
    }

    pub fn state(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("terraform.tfstate")).unwrap()
    }

    /// The stored attributes of the resource with that label, or null.
    pub fn stored(&self, label: &str) -> Value {
        let state: Value = serde_json::from_str(&self.state()).unwrap();
        let found = state["resources"].as_array().unwrap().iter().find(|it| it["name"] == label);
        found.map(|it| it["instances"][0]["attributes"].clone()).unwrap_or_default()
    }
}
