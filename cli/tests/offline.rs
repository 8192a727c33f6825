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

#[test]
fn a_terraform_folder_is_imported_with_its_values() {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        (
            "main.tf",
            "resource rke_cluster a {\n cluster_name = \"${var.a}${var.b}${var.c}${var.d}\"\n cluster_yaml = file(\"c.yml\")\n}",
        ),
        ("variables.tf", "variable a {}\nvariable b {}\nvariable c {}\nvariable d {}"),
        ("terraform.tfvars", "a = \"a\"\nb = \"x\"\nc = \"x\""),
        ("site.auto.tfvars", "b = \"b\""),
        ("prod.tfvars", "c = \"c\"\nd = \"x\""),
        ("old-terraform.tfvars", "a = \"x\""),
        ("c.yml", "nodes: [{address: 192.0.2.1, role: [worker], user: me}]"),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let import = ["import", ".", "--var", "d=d", "--var-file", "prod.tfvars"];
    let (code, spec, notes) = drover(folder.path(), &import);
    assert_eq!(code, 0, "{notes}");
    assert!(notes.contains("c.yml:1: left out `nodes.user`"), "{notes}");
    assert_eq!(on(&spec, &["validate"]).1, "Cluster abcd is valid: 1 pool, 1 listed node.\n");
    let (_, json, _) = drover(folder.path(), &[&import[..], &["-o", "json"]].concat());
    assert_eq!(
        serde_json::from_str::<Value>(&json).unwrap()["pools"][0]["nodes"],
        json!(["192.0.2.1"])
    );

    fs::write(folder.path().join("latin.yml"), b"nodes:\n- ssh_key: hush # caf\xe9").unwrap();
    fs::File::create(folder.path().join("huge.yml")).unwrap().set_len(1 << 36).unwrap();
    for (arguments, words) in [
        (&["import", "c.yml", "--from", "terraform"][..], "not valid HCL"),
        (&["import", "latin.yml"], "latin.yml:2: the file is not UTF-8"),
        (&["import", "huge.yml"], "limit of 16 MiB"),
        (&["import", "none.yml"], "cannot read none.yml"),
    ] {
        let (code, spec, error) = drover(folder.path(), arguments);
        assert!(
            code == 2 && spec.is_empty() && error.contains(words) && !error.contains("hush"),
            "{error}"
        );
    }
}

#[test]
fn an_add_ons_file_is_read_from_beside_the_spec() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples");
    let (code, rendered, warnings) =
        drover(&examples, &["render", "-o", "json", "-f", "whole-cluster"]);
    assert_eq!((code, warnings.as_str()), (0, ""));
    let addons = &serde_json::from_str::<Value>(&rendered).unwrap()["kubernetes"]["addons"];
    assert!(
        addons[1]["manifest"]["text"].as_str().unwrap().contains("kind: DaemonSet"),
        "{addons}"
    );

    let (code, _, error) =
        on(&format!("{HEAD}kubernetes: {{addons: [{{name: a, file: gone.yaml}}]}}"), &["validate"]);
    assert!(code == 2 && error.contains("cannot read gone.yaml"), "{error}");
}

#[test]
fn every_example_of_a_pool_is_valid_without_a_warning() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples");
    let names =
        fs::read_dir(&examples).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    let names: Vec<_> = names.filter(|it| it.ends_with("-pool.yaml")).collect();
    assert!(names.len() >= 2);
    for name in names {
        let (code, _, warnings) = drover(&examples, &["validate", "-f", &name]);
        assert_eq!((code, warnings.as_str()), (0, ""));
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    for argument in ["schema", "--help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ran = Command::new(env!("CARGO_BIN_EXE_drover"))
            .arg(argument)
            .stdout(writer)
            .output()
            .unwrap();
        assert_eq!(String::from_utf8(ran.stderr).unwrap(), "");
    }
}

#[test]
fn a_terminal_gets_colour_unless_it_says_no() {
    let has_colour = |arguments: &str, variable: &str| {
        let line = format!("echo 'kind: Pod' | '{}' {arguments}", env!("CARGO_BIN_EXE_drover"));
        let mut terminal = Command::new("script");
        terminal
            .env_remove("NO_COLOR")
            .env_remove("CI")
            .env("TERM", "xterm-256color")
            .env(variable, "1");
        terminal
            .args(["--quiet", "--command", &line, "/dev/null"])
            .output()
            .unwrap()
            .stdout
            .contains(&0x1b)
    };
    for arguments in ["--help", "validate -f -"] {
        assert!(
            has_colour(arguments, "OTHER") && !has_colour(arguments, "NO_COLOR"),
            "{arguments}"
        );
    }
}
