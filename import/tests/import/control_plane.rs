use crate::*;

const NODE: &str = "nodes: [{address: 192.0.2.1, role: [controlplane, etcd]}]\n";

#[test]
fn rkes_control_plane_becomes_the_kubernetes_section() {
    let outcome = imported(&format!(
        "{NODE}kubernetes_version: v1.28.9-rancher1-1
authentication:
  sans: [api.harbour.example]
  webhook: {{config_file: 'token: hush', cache_timeout: 5s}}
services:
  kube-api:
    service_cluster_ip_range: 10.43.0.0/16
    service_node_port_range: 30000-31000
    always_pull_images: true
    pod_security_configuration: restricted
    extra_args: {{event-ttl: 3h, etcd-servers: x, oidc-client-secret: hush}}
    extra_binds: ['/srv/oidc:/oidc:ro,z']
    extra_env: [A=hush]
    secrets_encryption_config: {{enabled: true}}
    event_rate_limit: {{enabled: false}}
    audit_log:
      enabled: true
      configuration: {{max_age: 6, policy: {{rules: [{{level: None}}]}}}}
  kube-controller: {{cluster_cidr: '10.42.0.0/16,fd00:42::/56'}}
  kubeproxy: {{extra_args: {{proxy-mode: ipvs, hostname-override: a}}}}
  etcd:
    extra_args: {{election-timeout: 5000}}
    backup_config:
      interval_hours: 8
      s3backupconfig: {{bucket_name: b, endpoint: s3.harbour.example, access_key: hush, secret_key: hush}}"
    ));
    assert_eq!(
        outcome.spec["kubernetes"],
        json!({
            "version": "1.28.9", "podCIDRs": ["10.42.0.0/16", "fd00:42::/56"], "serviceCIDRs": ["10.43.0.0/16"],
            "certSANs": ["api.harbour.example"], "podSecurity": "restricted", "secretsEncryption": true,
            "authenticationWebhook": {"secret": "authentication-webhook", "cacheTTL": "5s"},
            "audit": {"log": {"maxAge": 6}, "policy": {"rules": [{"level": "None"}]}},
            "apiServer": {"binds": ["/srv/oidc:/oidc:ro"], "args": {
                "event-ttl": "3h", "service-node-port-range": "30000-31000", "enable-admission-plugins": "AlwaysPullImages"}},
            "kubeProxy": {"args": {"proxy-mode": "ipvs"}},
            "etcd": {"args": {"election-timeout": "5000"}, "snapshots": {"interval": "8h",
                "s3": {"bucket": "b", "endpoint": "https://s3.harbour.example", "credentials": "s3-login", "key": "snapshots"}}},
        })
    );
    outcome.says(&[
        "raise `version`",
        "`--etcd-servers` is refused",
        "--hostname-override",
        "extra_env",
        "secret_key",
        "switched off",
    ]);

    let older = imported(&format!(
        "{NODE}services: {{etcd: {{snapshot: true, creation: 6h, retention: 26h}}}}"
    ));
    assert_eq!(
        older.spec["kubernetes"],
        json!({"etcd": {"snapshots": {"interval": "6h", "keep": 5}}})
    );
}

#[test]
fn googles_address_is_a_vip_unless_the_site_holds_it() {
    let section = |balancer: &str| {
        let more =
            format!("loadBalancer:\n    vips: {{controlPlaneVIP: 198.51.100.9}}\n    {balancer}");
        imported(&BMCTL.replace("loadBalancer:", &more)).spec["kubernetes"].clone()
    };
    assert_eq!(section("mode: bundled"), json!({"vip": "198.51.100.9"}));
    assert_eq!(section("mode: manual"), json!({"endpoint": "198.51.100.9:443"}));
}

#[test]
fn googles_bgp_and_address_pools_are_the_same_from_bmctl_and_from_terraform() {
    let balancer = "loadBalancer:
    type: bgp
    vips: {controlPlaneVIP: 198.51.100.9}
    localASN: 65001
    bgpPeers: [{ip: 198.51.100.1, asn: 65000, controlPlaneNodes: [198.51.100.20]}]
    addressPools: [{name: web, addresses: [203.0.113.0/28], manualAssign: true}]";
    let resource = r#"resource google_gkeonprem_bare_metal_cluster a {
      name = "a"
      control_plane {
        control_plane_node_pool_config {
          node_pool_config {
            node_configs { node_ip = "198.51.100.20" }
          }
        }
      }
      load_balancer {
        vip_config { control_plane_vip = "198.51.100.9" }
        bgp_lb_config {
          asn = 65001
          bgp_peer_configs {
            ip_address          = "198.51.100.1"
            asn                 = 65000
            control_plane_nodes = ["198.51.100.20"]
          }
          address_pools {
            pool          = "web"
            addresses     = ["203.0.113.0/28"]
            manual_assign = true
          }
        }
      }
    }"#;
    let section = imported(&BMCTL.replace("loadBalancer:", balancer)).spec["kubernetes"].clone();
    assert_eq!(imported(resource).spec["kubernetes"], section);
    let peer = json!({"address": "198.51.100.1", "asn": 65000, "nodes": ["198.51.100.20"]});
    assert_eq!(section["vip"]["bgp"], json!({"asn": 65001, "peers": [peer]}));
    assert_eq!(section["addons"][0]["chart"], "metallb");
    let objects: Vec<serde_json::Value> =
        serde_saphyr::from_multiple(section["addons"][1]["manifest"].as_str().unwrap()).unwrap();
    assert_eq!(
        objects[0]["spec"],
        json!({"addresses": ["203.0.113.0/28"], "avoidBuggyIPs": false, "autoAssign": false})
    );
    assert_eq!(objects[1]["spec"]["peerAddress"], "198.51.100.1");
    assert_eq!(objects[2]["kind"], "BGPAdvertisement");
}

#[test]
fn an_api_service_is_the_same_from_a_manifest_and_from_terraform() {
    let manifest = "kind: List
apiVersion: v1
items:
- apiVersion: apiregistration.k8s.io/v1
  kind: APIService
  metadata: {name: v1.apps, labels: {kube-aggregator.kubernetes.io/automanaged: onstart}}
  spec: {group: apps, version: v1, groupPriorityMinimum: 17800, versionPriority: 15}
- apiVersion: apiregistration.k8s.io/v1
  kind: APIService
  metadata: {name: v2.tide.example, uid: a}
  spec: {group: tide.example, version: v2, groupPriorityMinimum: 9.0, versionPriority: 8, caBundle: Cg==,
         service: {namespace: sea, name: tide}}
  status: {conditions: [{type: Available}]}";
    let resource = r#"resource kubernetes_api_service_v1 a {
      metadata { name = "v2.tide.example" }
      spec {
        group                  = "tide.example"
        version                = "v2"
        group_priority_minimum = 9
        version_priority       = 8
        service {
          namespace = "sea"
          name      = "tide"
        }
      }
    }"#;
    let expected = json!([{"name": "v2.tide.example", "group": "tide.example", "version": "v2", "groupPriorityMinimum": 9,
                           "versionPriority": 8, "service": {"namespace": "sea", "name": "tide", "port": 443}}]);
    assert_eq!(
        imported(manifest).says(&["`v1.apps`", "caBundle"]).meaning["apiServices"],
        expected
    );
    assert_eq!(imported(resource).meaning["apiServices"], expected);
    refused(&resource.replace("v2.tide", "v1.tide"), &["must be `v2.tide.example`"]);
    refused(&resource.replace("= 8", "= 1001"), &["versionPriority"]);
    refused(&manifest.replace("sea", "'{{ .Release.Namespace }}'"), &["unfilled template"]);
}

#[test]
fn always_pull_images_adds_to_the_admission_plugins_however_they_are_given() {
    for given in [
        "extra_args: {enable-admission-plugins: 'NodeRestriction,Priority'}",
        "extra_args_array: {enable-admission-plugins: [NodeRestriction, Priority]}",
    ] {
        let outcome = imported(&format!(
            "{NODE}services: {{kube-api: {{always_pull_images: true, {given}}}}}"
        ));
        let plugins = &outcome.spec["kubernetes"]["apiServer"]["args"]["enable-admission-plugins"];
        assert_eq!(plugins, "NodeRestriction,Priority,AlwaysPullImages");
    }
}

#[test]
fn a_value_that_loses_to_another_is_named() {
    let outcome = imported(&format!(
        "{NODE}services:
  kube-api:
    service_cluster_ip_range: 10.43.0.0/16
    service_node_port_range: 30000-31000
    extra_args: {{service-node-port-range: 20000-21000}}
  kube-controller: {{service_cluster_ip_range: 10.44.0.0/16}}
  etcd: {{backup_config: {{interval_hours: 6.0}}}}"
    ));
    outcome.says(&["kube-controller.service_cluster_ip_range`", "service_node_port_range`"]);
    let section = &outcome.spec["kubernetes"];
    assert_eq!(section["serviceCIDRs"], json!(["10.43.0.0/16"]));
    assert_eq!(section["etcd"]["snapshots"]["interval"], "6h");

    imported(&format!("{NODE}services: {{etcd: {{backup_config: {{interval_hours: 1.5}}}}}}"))
        .says(&["whole hours"]);
    let abandoned =
        POOLS.replace("name = \"quarry\"", "name = \"quarry\"\ndeletion_policy = \"ABANDON\"");
    let options = Options { cluster: Some("quarry"), ..Options::default() };
    attempt(&abandoned, &options).unwrap().says(&["`deletion_policy`"]);
}
