//! What must hold for any input. The seed is fixed; `PROPTEST_CASES` runs more.

use drover_spec::{NodeConfig, diff, kubelet, quantity};
use miette::NarratableReportHandler;
use proptest::prelude::*;
use proptest::sample::{Index, select, subsequence};
use proptest::test_runner::{Config, RngSeed};

use crate::*;

fn any_config() -> impl Strategy<Value = NodeConfig> {
    let some = |choices: &'static [&'static str]| {
        subsequence(choices, 0..=choices.len()).prop_map(|chosen| chosen.join(", "))
    };
    let labels = some(&["a: 1.N0", "b: 00N", "c: no", "d: 'null'", "e: ''"]);
    let taints = some(&["'a=N:NoSchedule'", "'a:NoExecute'", "'a-b:PreferNoSchedule'"]);
    let args = some(&["v: N", "cluster-dns: [10.0.0.N, '::1']", "new: [a, 'N, b']"]);
    let fields = some(&[
        "maxPods: N",
        "memoryThrottlingFactor: 0.7N",
        "kubeReserved: {cpu: N}",
        "a.b: N",
        "a: {b: [N, '1', 0.1N]}",
    ]);
    let mounts = some(&[
        "{path: /a/b, bind: /N}",
        "{path: /a, tmpfs: {size: NGi}}",
        "{path: /a-b, device: LABEL=N, options: ro}",
    ]);
    (labels, taints, args, fields, mounts, 1..3u8).prop_map(|(labels, taints, args, fields, mounts, n)| {
        let keys = format!("labels: {{{labels}}}, taints: [{taints}], kubelet: {{args: {{{args}}}, config: {{{fields}}}}}, mounts: [{mounts}]");
        config(&keys.replace("No", "no").replace('N', &n.to_string()))
    })
}

const DAMAGE: &[&str] = &[
    "",
    "\n",
    "\r",
    "\t",
    " ",
    ": ",
    "- ",
    "[",
    "]",
    "{",
    "}",
    "\"",
    "'",
    "&a ",
    "*a",
    "<<: ",
    "? ",
    "!",
    "#",
    "|",
    "---\n",
    "null",
    "é",
    "\u{feff}",
    "\u{1b}",
    "99999999999999999999",
    "-1",
    "%",
    ",",
];

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_config_survives_storing_and_rendering(original in any_config()) {
        prop_assert_eq!(&NodeConfig::from_json(&original.to_json()).unwrap(), &original);
        let rendered = original.render().to_string();
        prop_assert_eq!(config(&rendered[1..rendered.len() - 1]), original);
    }

    #[test]
    fn a_diff_is_empty_exactly_when_equal(a in any_config(), b in any_config()) {
        prop_assert!(diff(&a, &a).is_empty());
        prop_assert_eq!(diff(&a, &b).is_empty(), a == b);
        prop_assert_eq!(a.digest() == b.digest(), a == b);
        let reversed: Vec<_> = diff(&b, &a).into_iter().map(|change| (change.setting, change.new, change.old)).collect();
        let forward: Vec<_> = diff(&a, &b).into_iter().map(|change| (change.setting, change.old, change.new)).collect();
        prop_assert_eq!(forward, reversed);
    }

    #[test]
    fn a_damaged_spec_is_read_or_refused_printably(edits in prop::collection::vec((any::<Index>(), 0..6usize, select(DAMAGE)), 1..4)) {
        let mut text = FULL.to_owned();
        for (at, length, insert) in edits {
            let start = text.floor_char_boundary(at.index(text.len()));
            text.replace_range(start..text.floor_char_boundary(start + length), insert);
        }
        match load(&[source("a.yaml", &text)]) {
            Ok(loaded) => prop_assert_eq!(loaded.cluster.meaning(), crate::loaded(&text).cluster.meaning()),
            Err(problems) => {
                prop_assert!(problems.iter().any(Problem::is_error));
                for problem in &problems {
                    let mut report = String::new();
                    prop_assert!(NarratableReportHandler::new().render_report(&mut report, problem).is_ok());
                    prop_assert!(!problem.one_line().contains(char::is_control), "{:?}", problem);
                    prop_assert!(!report.contains('\x1b'));
                }
            }
        }
    }

    #[test]
    fn value_parsers_take_any_text(text in "[-+0-9.,eEKMGimhsµ%<=:;]{0,24}") {
        let names = ["max-pods", "sync-frequency", "eviction-soft", "reserved-cpus", "reserved-memory", "container-log-max-size"];
        let flags = kubelet::parse_argv(&names.map(|name| format!("--{name}={text}")));
        let config = kubelet::effective(None, &[], &flags);
        prop_assert_eq!(config.contains_key("containerLogMaxSize"), quantity::parse_bytes(&text).is_ok());
    }

    #[test]
    fn sizes_are_formatted_without_loss(base: u32, shift in 0..32u32) {
        let bytes = u64::from(base) << shift;
        prop_assert_eq!(quantity::parse_bytes(&quantity::format_bytes(bytes)), Ok(bytes));
    }
}
