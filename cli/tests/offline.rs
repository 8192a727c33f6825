//! The commands that need no coordinator.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

const HEAD: &str = "apiVersion: drover/v1\nkind: Cluster\nname: test\n";

/// Exit status, standard output and standard error.
fn drover(folder: &Path, arguments: &[&str]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_drover"));
    let output =
        command.current_dir(folder).env_remove("DROVER_CONFIG").args(arguments).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn on(spec: &str, arguments: &[&str]) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("c.yaml"), spec).unwrap();
    drover(folder.path(), &[arguments, &["-f", "c.yaml"]].concat())
}

#[test]
fn the_examples_are_valid_without_a_warning() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples");
    for name in ["cluster.yaml", "breaks-the-kubelet.yaml"] {
        let expected =
            (0, "Cluster demo is valid: 2 pools, 4 listed nodes.\n".into(), String::new());
        assert_eq!(drover(&examples, &["validate", "-f", name]), expected);
    }
}

#[test]
fn all_errors_come_in_one_run_with_their_lines() {
    let spec = format!(
        "{HEAD}pools:\n  - name: a\n    lables: {{}}\n    mounts:\n      - {{path: /mnt/a, disk: {{}}}}\n"
    );
    let (code, stdout, stderr) = on(&spec, &["validate"]);
    assert_eq!((code, stdout.as_str()), (2, ""));
    assert!(
        ["c.yaml:6", "labels", "c.yaml:8", "disk"].iter().all(|word| stderr.contains(word)),
        "{stderr}"
    );

    let (code, stdout, _) = on(&spec, &["validate", "-o", "json"]);
    let report: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(
        (code, &report["valid"], &report["errors"][0]["line"]),
        (2, &json!(false), &json!(6))
    );
}

#[test]
fn an_unknown_flag_is_only_a_warning_and_stays_off_standard_output() {
    let spec = format!(
        "{HEAD}pools: [{{name: a, nodes: [w1], labels: {{v: 1.10, on: no}}, kubelet: {{args: {{max-podz: 5}}}}}}]"
    );
    let (code, stdout, stderr) = on(&spec, &["render", "-o", "json"]);
    let node = &serde_json::from_str::<Value>(&stdout).unwrap()["nodes"]["w1"];
    assert_eq!((code, &node["kubelet"]["args"]), (0, &json!({"max-podz": "5"})));
    assert_eq!(node["labels"], json!({"v": "1.10", "on": "no"}));
    assert!(stderr.contains("max-pods"), "{stderr}");

    let as_yaml: Value = serde_saphyr::from_str(&on(&spec, &["render"]).1).unwrap();
    assert_eq!(&as_yaml["nodes"]["w1"], node);
}

#[test]
fn a_folder_is_read_in_name_order_without_stray_files() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(drover(folder.path(), &["validate", "-f", "."]).0, 2);
    for (name, text) in [
        ("00-cluster.yaml", HEAD),
        ("10-a.YML", "pools: [{name: a, nodes: [w1]}]"),
        ("20-b.json", r#"{"pools": [{"name": "b", "nodes": ["w2"]}]}"#),
        (".#10-a.yaml", "{{{"),
        ("README.md", "{{{"),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    assert_eq!(
        drover(folder.path(), &["validate", "-f", "."]).1,
        "Cluster test is valid: 2 pools, 2 listed nodes.\n"
    );
}

#[test]
fn an_endless_file_is_refused_at_the_limit() {
    let (code, _, stderr) = drover(Path::new("/"), &["validate", "-f", "/dev/zero"]);
    assert!(code == 2 && stderr.contains("16 MiB"), "{stderr}");
}

#[test]
fn a_broken_config_is_named_and_never_quoted() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("admin.yaml"), "key: [SECRET").unwrap();
    for name in ["admin.yaml", "absent.yaml"] {
        let (code, _, stderr) = drover(folder.path(), &["nodes", "--config", name]);
        assert!(code == 2 && stderr.contains(name) && !stderr.contains("SECRET"), "{stderr}");
    }
}
