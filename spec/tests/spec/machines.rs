use crate::*;

fn machines(keys: &str) -> drover_spec::machines::Machines {
    loaded(&with_pool(keys)).cluster.pools[0].machines.clone().unwrap()
}

#[test]
fn only_the_driver_and_the_options_as_meant_make_the_recipe() {
    let recipe =
        |keys: &str| machines(&format!("size: 1, machines: {{driver: d, {keys}}}")).recipe.digest();
    let first = recipe("options: {a: 1, b: [x], c: {d: true}}");
    assert_eq!(
        first,
        recipe(
            "options: {c: {d: 'true'}, b: [x], a: '1', e: null}, credentials: s, max: 3, joinTimeout: 1h"
        )
    );
    assert_ne!(first, recipe("options: {a: 1.0, b: [x], c: {d: true}}"));
    // A stored machine is compared with this.
    assert_eq!(
        recipe("").short(),
        drover_spec::Digest::of(br#"{"driver":"d","options":{}}"#).short()
    );
}

#[test]
fn what_cannot_work_is_refused() {
    let server = |power: &str| format!("nodes: [{{name: a, power: {{{power}}}}}]");
    for (keys, expected) in [
        ("size: 1, machines: {driver: /bin/sh}", "the name of a driver"),
        ("size: 1, machines: {driver: ..}", "the name of a driver"),
        ("machines: {driver: d}", "no `size` or `max`"),
        ("machines: {driver: d, min: 3, max: 2}", "`min` is 3"),
        ("size: 9, machines: {driver: d, max: 2}", "outside `min` and `max`"),
        (
            "size: 1, roles: [control-plane], machines: {driver: d}",
            "no machines for a control-plane",
        ),
        ("size: 1, machines: {driver: metal}", "lists 0 servers"),
        ("size: 1, machines: {driver: d, capacity: {cpu: 2}}", "lacks `cpu` or `memory`"),
        ("repair: {steps: []}", "`steps` is empty"),
        ("repair: {conditions: [NotReady]}", "a condition that makes a Node ill"),
        (&server("credentials: s"), "needs `redfish` or `ipmi`"),
        (&server("ipmi: -oProxy, credentials: s"), "a host"),
    ] {
        assert_only(&errors(&with_pool(keys)), expected);
    }
    for address in ["ipmi: 'root:hush@bmc'", "redfish: 'https://root:hush@bmc'"] {
        let said = errors(&with_pool(&server(&format!("{address}, credentials: s")))).join(" ");
        assert!(!said.contains("hush"), "{said}");
    }
}

#[test]
fn the_manuals_pools_are_valid() {
    for page in [
        include_str!("../../../docs/guides/machines.md"),
        include_str!("../../../docs/reference/drivers.md"),
    ] {
        for block in page.split("```yaml\n").skip(1) {
            let loaded = loaded(&format!("{HEADER}{}", block.split("```").next().unwrap()));
            assert_eq!(lines(&loaded.warnings), [""; 0]);
        }
    }
}
