use crate::terraform::with_label;
use crate::*;

/// Locals of which each uses the one before in `step`, where `@` stands.
fn chain(length: usize, first: &str, step: &str) -> String {
    let steps = (1..=length)
        .map(|at| format!("l{at} = {}\n", step.replace('@', &format!("local.l{}", at - 1))));
    with_label(
        &format!("local.l{length}"),
        &format!("locals {{\nl0 = {first}\n{}}}", steps.collect::<String>()),
    )
}

#[test]
fn yaml_that_explodes_is_refused() {
    let levels =
        (1..12).map(|at| format!("a{at}: &a{at} [{}]\n", format!("*a{},", at - 1).repeat(9)));
    refused(&format!("nodes: &a0 [x]\n{}", levels.collect::<String>()), &["aliases"]);
    refused(&format!("nodes: {}", "[".repeat(100_000)), &["nesting"]);
    let nodes = (0..=20_000).map(|at| format!("- address: n{at}\n"));
    refused(&format!("nodes:\n{}", nodes.collect::<String>()), &["at most 20000 nodes"]);
}

#[test]
fn terraform_that_explodes_is_refused() {
    refused(
        "resource upcloud_kubernetes_node_group a { count = 1000000000 }",
        &["more than 20000 times"],
    );
    refused(&with_label(&"(".repeat(100_000), ""), &["not valid HCL"]);
    refused(&with_label(&"1+".repeat(100_000), ""), &["not valid HCL"]);
    refused(&with_label("1", &"#".repeat(5 << 20)), &["4 MiB"]);
    refused(&with_label(&format!("[{}]", "a.b,".repeat(200_000)), ""), &["punctuation"]);
    refused(&chain(5_000, "1", "@"), &["nested too deeply"]);
    refused(&chain(65, "1", "[@]"), &["deeper than 64"]);
    for step in [
        "\"${@}${@}\"",
        "[@, @]",
        "join(@, [1, 2, 3])",
        "replace(@, \"a\", @)",
        "format(\"%s%[1]s\", @)",
    ] {
        refused(&chain(50, "\"aa\"", step), &["expand to more"]);
    }
    refused(&chain(50, "[1]", "concat(@, @)"), &["expand to more"]);
    let loops = "[for a in range(1000) : [for b in range(1000) : [for c in range(1000) : 1]]]";
    refused(&with_label(loops, ""), &["expand to more"]);
    refused(&with_label("a.b.c", "resource a b { c = [a.b.c, a.b.c] }"), &["expand to more"]);
}

#[test]
fn the_most_nodes_that_a_spec_holds_fit() {
    let text = r#"resource rke_cluster a {
      dynamic nodes {
        for_each = { for it in setproduct(range(200), range(100)) : "n${it[0]}-${it[1]}" => it }
        content {
          address           = "10.1.${nodes.value[0]}.${nodes.value[1]}"
          hostname_override = nodes.key
          role              = ["worker"]
          labels            = merge({ site = "a" }, { rack = nodes.value[0] })
        }
      }
    }"#;
    let imported = import(&[source("in", text)], &Options::default()).unwrap();
    assert_eq!(imported.yaml.matches("- name: n").count(), drover_spec::MAX_NODES);
}
