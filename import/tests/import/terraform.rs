use drover_import::Variables;

use crate::*;

/// A file whose one node has the label `it`.
pub fn with_label(expression: &str, more: &str) -> String {
    format!(
        "{more}\nresource rke_cluster a {{\n nodes {{\n address = \"n\"\n role = [\"worker\"]\n \
         labels = {{ it = {expression} }}\n }}\n}}\n"
    )
}

#[test]
fn variables_locals_and_dynamic_blocks_are_worked_out() {
    let outcome = imported(MODULE);
    assert_eq!(outcome.spec["name"], "fen-fleet");
    assert_eq!(outcome.node("198.51.100.30")["roles"], json!(["control-plane", "etcd"]));
    assert_eq!(outcome.node("punt-031")["labels"], json!({"region": "fen", "version": "1.1"}));
    let barge = outcome.node("barge-032");
    assert_eq!(
        (&barge["labels"]["zone"], &barge["taints"]),
        (&json!("north"), &json!(["slow:NoSchedule"]))
    );
    assert_eq!(barge["kubelet"]["args"], json!({"max-pods": "64"}));
    assert_eq!(
        outcome.spec["defaults"]["host"]["registries"],
        json!([{"host": "docker.io", "credentials": "docker-io-login"}])
    );
    outcome.says(&["`random_id`", "nodes.ssh_key"]);
}

#[test]
fn expressions_have_the_values_that_terraform_gives_them() {
    let declarations = r#"
        variable "set" {
          type    = set(string)
          default = ["b", "a", "b"]
        }
        resource vm pool {
          count = 2
          name  = "vm${count.index}"
          disk { size = 7 }
        }
        locals { rows = [{ n = "x", k = 1 }, { n = "y", k = 1 }] }"#;
    for (expression, value) in [
        ("1 + 2 * 3 - 4 - 1", "2"),
        ("12 / 2 / 3 % 5", "2"),
        ("1 < 2 && !(1 == \"1\") || false ? \"y\" : \"n\"", "y"),
        ("true ? 1 : false ? 2 : 3", "1"),
        ("false && vm.pool[0].id", "false"),
        ("join(\"-\", var.set)", "a-b"),
        ("join(\".\", vm.pool[*].name)", "vm0.vm1"),
        ("resource.vm.pool[1].name", "vm1"),
        ("vm.pool.*.name[1]", "vm1"),
        ("vm.pool.0.disk[0].size", "7"),
        ("length(vm.pool[*].id)", "2"),
        ("join(\"\", [for i, r in local.rows : \"${i}${upper(r.n)}\" if r.k > 0])", "0X1Y"),
        ("length({ for r in local.rows : r.k => r.n... }[\"1\"])", "2"),
        (
            "\"%{ for r in local.rows ~} ${r.n} %{~ endfor }%{ if false }a%{ else }b%{ endif }\"",
            "xyb",
        ),
        ("length(\"$${a}\")", "4"),
        ("try(local.rows[5].n, local.rows[0].zone, \"none\")", "none"),
        ("can(tonumber(\"a\"))", "false"),
        ("lookup({ a = 1 }, \"b\", 2)", "2"),
        ("element([\"a\", \"b\"], 3)", "b"),
        ("coalesce(null, \"\", \"c\")", "c"),
        ("max([1, 5, 2]...)", "5"),
        ("sum(range(1, 10, 3))", "12"),
        ("join(\"\", distinct(compact(flatten([[\"a\", \"\"], [[\"a\"]], \"b\"]))))", "ab"),
        ("join(\"\", keys(merge({ b = 1 }, null, zipmap([\"a\"], [2]))))", "ab"),
        ("join(\"\", slice(reverse(sort(split(\",\", \"b,c,a\"))), 0, 2))", "cb"),
        ("length(setproduct(var.set, [1, 2, 3]))", "6"),
        ("one(setsubtract(var.set, [\"a\"]))", "b"),
        ("index(concat([\"a\"], [\"b\"]), \"b\")", "1"),
        ("contains(values({ a = 1 }), 1)", "true"),
        ("formatlist(\"%s%02d\", \"w\", [1, 2])[1]", "w02"),
        ("format(\"%[2]s-%[1].1f\", 2, \"a\")", "a-2.0"),
        ("replace(substr(trimprefix(\"x-a_b_c\", \"x-\"), 0, 3), \"_\", \".\")", "a.b"),
        ("cidrhost(cidrsubnet(\"10.0.0.0/16\", 8, 3), -2)", "10.0.3.254"),
        ("jsondecode(jsonencode({ a = [ceil(1.2)] })).a[0]", "2"),
    ] {
        assert_eq!(
            imported(&with_label(expression, declarations)).node("n")["labels"]["it"],
            value,
            "{expression}"
        );
    }
}

#[test]
fn a_needed_value_that_is_unknown_is_named() {
    let declarations = "variable open {}\nvariable key {\n default = \"hush\"\n sensitive = true\n}\n\
                        locals {\n a = local.b\n b = local.a\n}";
    for (expression, words) in [
        ("var.open", &["`var.open` has no value", "--var"][..]),
        ("\"a-${vm.web[0].ip}\"", &["`vm.web.0.ip` is known only after an apply", "state"]),
        ("upper(data.dns.zone.name)", &["`data.dns.zone.name`"]),
        ("try(module.net.id, \"x\")", &["`module.net.id`"]),
        ("lower(var.key)", &["secret"]),
        ("file(\"/etc/hostname\")", &["not opened"]),
        ("timestamp()", &["`timestamp` is not evaluated"]),
        ("local.a", &["refers to itself"]),
        ("try(local.missing, 1)", &["whole folder"]),
        ("local.missing", &["whole folder"]),
    ] {
        refused(&with_label(expression, declarations), words);
    }
    refused("resource rke_cluster a {\n ssh_key = \"hush\" hush\n}", &["in:2: not valid HCL"]);
}

#[test]
fn later_values_and_override_files_win() {
    let main = with_label(
        "\"${var.a}${var.b}${var.c[0]}${local.d}\"",
        "variable a {}\nvariable b {}\nvariable c { type = list(number) }\nlocals { d = 0 }",
    );
    let one = |name: &str, value: &str| Variables::One { name: name.into(), value: value.into() };
    let mut variables = vec![
        Variables::File(source("a.tfvars", "a = \"x\"\r\nb = \"x\"\r\nstray = \"hush\"\r\n")),
        Variables::File(source("b.tfvars.json", r#"{"a": "p"}"#)),
        one("b", "007"),
        one("c", "[4]"),
    ];
    let sources = [source("a_override.tf", "locals { d = 9 }"), source("main.tf", &main)];
    let run = |variables: &[Variables]| {
        judge(import(&sources, &Options { variables, ..Options::default() }))
    };
    assert_eq!(
        run(&variables).unwrap().says(&["`stray` of a.tfvars"]).node("n")["labels"]["it"],
        "p00749"
    );
    variables.push(one("typo", "hush"));
    has_all(&run(&variables).err().unwrap(), &["--var `typo`: no such variable"]);
}

#[test]
fn cluster_yaml_is_read_and_what_the_resource_replaces_is_said() {
    let outcome = imported(
        r#"
variable "ips" { default = ["192.0.2.1", "192.0.2.2"] }
resource "rke_cluster" "a" {
  cluster_yaml = <<-END
    cluster_name: inner
    nodes:
    %{ for ip in var.ips ~}
      - address: ${ip}
        role: [worker]
        ssh_key: ${tls_private_key.a.pem}
    %{ endfor ~}
    services: {kubelet: {extra_args: {v: 1}}}
    upgrade_strategy: {max_unavailable_worker: 3}
    private_registries: [{url: a.example, password: hush}]
  END
  services {
    kubelet { cluster_domain = "own" }
  }
}"#,
    );
    assert_eq!(outcome.node("192.0.2.2")["kubelet"]["args"], json!({"cluster-domain": "own"}));
    assert_eq!((&outcome.spec["name"], &outcome.spec["rollout"]), (&json!("inner"), &Value::Null));
    outcome.says(&[
        "`services` (extra_args, kubelet, v): the resource's own block replaces",
        "always overwrites",
    ]);

    let open = |name: &str| {
        Ok(source(name, if name == "./c.yml" { RKE } else { panic!("opened {name}") }))
    };
    let text = "resource rke_cluster a {\n cluster_yaml = file(\"${path.module}/c.yml\")\n ssh_key_path = file(\"key\")\n}";
    let outcome = attempt(text, &Options { open: Some(&open), ..Options::default() }).unwrap();
    assert_eq!(outcome.meaning["nodes"], imported(RKE).meaning["nodes"]);
    refused(
        "resource rke_cluster a {\n cluster_yaml = yamlencode({nodes = [{address = vm.a.ip, role = [\"etcd\"]}]})\n}",
        &["`vm.a.ip` is known only after an apply"],
    );
}

#[test]
fn several_clusters_are_listed_and_each_can_be_chosen() {
    refused(POOLS, &["`kiln`", "`quarry`", "`forge`", "--cluster"]);
    let only = |name| attempt(POOLS, &Options { cluster: Some(name), ..Options::default() });
    has_all(&only("mill").err().unwrap(), &["there is no cluster `mill`", "`kiln`"]);

    let forge = only("forge").unwrap();
    assert_eq!(
        forge.spec["pools"][1],
        json!({"name": "forge-1", "size": 4, "requires": {"cores": 4, "memory": "32Gi"},
               "machines": {"driver": "opentofu", "credentials": "upcloud", "options": {"module": "upcloud", "plan": "HIMEM-4xCPU-32GB"}}})
    );
    assert_eq!(
        forge.says(&["`plan`", "no public SSH key"]).spec["defaults"],
        json!({"labels": {"hot": ""}, "taints": ["sparks:NoSchedule"], "kubelet": {"args": {"max-pods": "40"}},
               "host": {"sshKeys": ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 smith"]}})
    );

    let kiln = only("kiln").unwrap();
    assert_eq!(
        kiln.spec["pools"],
        json!([{"name": "clay"}, {"name": "glaze", "labels": {"shine": "true"}}])
    );
    assert_eq!(
        kiln.spec["defaults"]["host"]["registries"][0]["mirrors"],
        json!(["https://mirror.kiln.example"])
    );
    kiln.says(&[
        "pre_install_script",
        "hetzner_labels",
        "min_size",
        "`add_ons.metrics`",
        "`unfinished`",
    ]);
}

#[test]
fn null_gives_way_to_the_default_where_it_is_not_allowed() {
    let variables = &[Variables::File(source("a.tfvars", "a = null"))];
    let text = with_label("var.a", "variable a {\n default = 1\n nullable = false\n}");
    let outcome = attempt(&text, &Options { variables, ..Options::default() }).unwrap();
    assert_eq!(outcome.node("n")["labels"]["it"], "1");
}
