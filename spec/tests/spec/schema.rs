//! The schema and the reader agree.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::*;

fn validator() -> impl Fn(&str) -> Result<(), String> {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("urn:drover", drover_spec::json_schema()).unwrap();
    let index = compiler.compile("urn:drover", &mut schemas).unwrap();
    move |text| {
        let documents: Vec<Value> = serde_saphyr::from_multiple(text).unwrap();
        documents
            .iter()
            .try_for_each(|it| schemas.validate(it, index).map_err(|it| format!("{it:#}")))
    }
}

fn files(folder: &str, ending: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    all.map(|it| it.unwrap().path())
        .filter(|it| it.extension().is_some_and(|it| it == ending))
        .collect()
}

#[test]
fn every_example_and_every_spelling_fits() {
    let mut specs = vec![
        FULL.to_owned(),
        with_pool(
            "roles: CONTROL_PLANE, nodes: a, taints: [{key: a, effect: no-schedule, remove: 'Yes'}]",
        ),
        with_pool(
            "kubelet: {args: ['--v=2'], config: {maxPods: '5', clusterDNS: 10.0.0.1, brandNew: 1}}",
        ),
        with_pool("rollout: {gates: null}, labels: {a: 1.10, b: null}, provision: 1, host: null"),
    ];
    specs.iter().for_each(|it| drop(loaded(it)));
    let examples = [files("../examples", "yaml"), files("../examples/whole-cluster", "yaml")];
    specs.extend(examples.concat().iter().map(|it| fs::read_to_string(it).unwrap()));
    let folders = ["..", "../docs", "../docs/guides", "../docs/reference"];
    for page in folders.map(|it| files(it, "md")).concat() {
        let text = fs::read_to_string(page).unwrap();
        specs.extend(
            text.split("```yaml\n").skip(1).map(|it| it.split("```").next().unwrap().into()),
        );
    }
    // That one is for Ubuntu's installer.
    specs.retain(|it| !it.starts_with("version: 1\n"));
    assert!(specs.len() > 20);
    let validate = validator();
    specs.iter().for_each(|it| validate(it).unwrap_or_else(|error| panic!("{it}\n{error}")));
}

#[test]
fn what_the_schema_marks_the_reader_refuses() {
    let validate = validator();
    for keys in [
        "lables: {}",
        "labels: [a]",
        "roles: [master]",
        "ephemeral: maybe",
        "mounts: {path: /mnt/a, tmpfs: {}}",
        "mounts: [{tmpfs: {}}]",
        "mounts: [{path: /mnt/a, disk: {serial: a}, format: zfs}]",
        "nodes: [{name: a, host: {sysctls: {}}}]",
        "kubelet: {config: {cgroupDriver: other}}",
        "rollout: {gates: [{workload: {kind: Deployment}}]}",
    ] {
        assert!(validate(&with_pool(keys)).is_err(), "{keys}");
        assert!(!errors(&with_pool(keys)).is_empty());
    }
}
