use serde_json::json;

use crate::imported;

const UPCLOUD: &str = r#"
resource "upcloud_kubernetes_node_group" "looms" {
  cluster                = upcloud_kubernetes_cluster.mill.id
  name                   = "looms"
  node_count             = 2
  plan                   = "custom"
  anti_affinity          = true
  utility_network_access = false
  custom_plan {
    cores        = 3
    memory       = 6144
    storage_size = 70
  }
}
resource "upcloud_kubernetes_cluster" "mill" {
  name                    = "mill"
  zone                    = "fi-hel2"
  network                 = "0311"
  storage_encryption      = "data-at-rest"
  control_plane_ip_filter = ["192.0.2.0/24", "198.51.100.7"]
}"#;

const CPLN: &str = r#"
resource "cpln_mk8s" "dock" {
  name = "dock"
  firewall {
    source_cidr = "203.0.113.0/28"
    description = "harbour office"
  }
  aws_provider {
    region             = "eu-north-1"
    security_group_ids = ["sg-1"]
    image { exact = "ami-1" }
    autoscaler {
      expander              = ["price"]
      unneeded_time         = "7m"
      utilization_threshold = 0.6
    }
    node_pool {
      name                     = "cranes"
      instance_types           = ["m7i.large", "m6i.large"]
      subnet_ids               = ["subnet-a", "subnet-b"]
      extra_security_group_ids = ["sg-2"]
      boot_disk_size           = 40
      min_size                 = 1
      max_size                 = 9
    }
  }
}"#;

#[test]
fn an_upcloud_group_becomes_machines_in_its_clusters_zone() {
    let outcome = imported(UPCLOUD);
    let pool = &outcome.says(&["drover secret set upcloud", "placementGroup"]).spec["pools"][0];
    let options = json!({"module": "upcloud", "plan": "custom", "zone": "fi-hel2", "network": "0311", "cores": 3,
        "memory": 6144, "diskSize": 70, "encrypt": true, "utilityNetwork": false});
    assert_eq!(pool["size"], 2);
    assert_eq!(
        pool["machines"],
        json!({"driver": "opentofu", "credentials": "upcloud", "options": options})
    );
    let rules = ["192.0.2.0/24", "198.51.100.7"].map(|it| json!({"from": it, "ports": [22, 6443]}));
    assert_eq!(outcome.spec["defaults"]["host"]["firewall"], json!({"allow": rules}));
    imported(&UPCLOUD.replace("zone ", "# ")).says(&["add `machines.options.zone`"]);
}

#[test]
fn a_filter_that_admits_everyone_or_is_not_known_whole_gives_no_firewall() {
    for other in ["\"0.0.0.0/0\"", "data.a.b.c"] {
        let outcome = imported(&UPCLOUD.replace("\"198.51.100.7\"", other));
        assert!(!outcome.says(&["control_plane_ip_filter"]).yaml.contains("firewall"));
    }
}

#[test]
fn a_control_plane_pool_keeps_its_bounds_and_its_autoscaler() {
    let outcome = imported(CPLN);
    outcome.says(&["m6i.large", "expander"]);
    let options = json!({"module": "aws", "plan": "m7i.large", "region": "eu-north-1", "image": "ami-1", "diskSize": 40,
        "subnets": ["subnet-a", "subnet-b"], "securityGroups": ["sg-1", "sg-2"]});
    assert_eq!(
        outcome.spec["pools"][0]["machines"],
        json!({"driver": "opentofu", "credentials": "aws", "min": 1, "max": 9, "options": options,
            "autoscaler": {"unneededTime": "7m", "utilizationThreshold": "0.6"}})
    );
    assert_eq!(
        outcome.spec["defaults"]["host"]["firewall"]["allow"],
        json!([{"from": "203.0.113.0/28", "ports": [22, 6443], "description": "harbour office"}])
    );
    let hetzner = CPLN
        .replace("aws_", "hetzner_")
        .replace("boot_disk_size  ", "server_type")
        .replace("= 40", "= \"cx32\"");
    let hetzner = imported(&hetzner.replace("image { exact = \"ami-1\" }", ""));
    assert_eq!(
        hetzner.spec["pools"][0]["machines"]["options"],
        json!({"module": "hetzner", "plan": "cx32", "zone": "eu-north-1"})
    );
    let other = imported(&CPLN.replace("aws_", "linode_"));
    assert!(
        other.says(&["min_size", "max_size", "name a module"]).spec["pools"][0]["machines"]
            .is_null()
    );
}
