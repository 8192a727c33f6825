use crate::{assert_only, errors, loaded, with_pool};

#[test]
fn each_key_is_part_of_the_meaning_and_its_spelling_is_not() {
    let meaning = |keys: &str| loaded(&with_pool(keys)).cluster.meaning();
    assert_eq!(meaning("nodes: [a], ephemeral: false"), meaning("nodes: [a]"));
    assert_eq!(
        meaning("nodes: [{name: a, mac: '52:54:00:AB:00:01', serial: x1}]"),
        meaning("nodes: [{name: a, mac: 52-54-00-ab-00-01, serial: X1}]")
    );
    for keys in [
        "nodes: [a], ephemeral: true",
        "nodes: [a], size: 0",
        "nodes: [{name: a, mac: 52-54-00-ab-00-01}]",
        "nodes: [{name: a, serial: 007}]",
    ] {
        assert_ne!(meaning(keys), meaning("nodes: [a]"), "{keys}");
    }
}

#[test]
fn mistakes_are_named() {
    for (keys, expected) in [
        ("roles: [etcd], ephemeral: true", "cannot be ephemeral"),
        ("size: -1", "`size`"),
        ("nodes: [{name: a, mac: 52-54-00-ab-00}]", "not a MAC address"),
        ("nodes: [{name: a, mac: 52-54-00-ab-00-+1}]", "not a MAC address"),
        ("nodes: [{name: a, serial: é}]", "not a serial number"),
        ("nodes: [{name: a, serial: To Be Filled By O.E.M.}]", "identifies none"),
        ("nodes: [{name: a, installDisk: '*'}]", "not a disk's serial"),
        ("nodes: [{address: 192.0.2.1, serial: x}]", "has no `name`"),
        ("nodes: [{name: a, serial: x1}, {name: b, serial: X1}]", "serial `X1`"),
    ] {
        assert_only(&errors(&with_pool(keys)), expected);
    }
}
