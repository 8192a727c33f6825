use drover_tests::lab::spawn;

use crate::disasters::PLANES;
use crate::router::VIP;
use crate::*;

/// Asks the API from w1, which keeps what the old CA gave out in `/root`.
fn ask(options: &str) -> String {
    let curl = format!(
        "curl --silent --max-time 10 --output /dev/null --write-out '%{{http_code}}' https://{VIP}:6443/api"
    );
    try_on("w1", &format!("cd /root; {curl} {options}")).stdout
}

fn serve() -> String {
    let command = ["sh", "-c", "echo ok >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"];
    let container = json!({"name": "main", "image": kube::IMAGE, "args": command});
    kube::workload(
        "Deployment",
        "web",
        Some(2),
        json!({"containers": [container], "automountServiceAccountToken": false}),
    );
    kubectl(&["expose", "deployment", "web", "--port", "8080"]).ok();
    let url = format!(
        "http://{}:8080/",
        kube::get(&["service", "web"])["spec"]["clusterIP"].as_str().unwrap()
    );
    eventually("the Service answers", 60, || {
        try_on("w1", &format!("curl --fail --max-time 2 {url}")).code == Some(0)
    });
    url
}

pub fn the_ca_is_replaced_under_a_service(fleet: &mut Blank) {
    let url = serve();
    let requests = spawn(
        "w1",
        &format!(
            "while ((SECONDS < 3000)) && [[ ! -e /root/enough ]]; do curl --silent --fail --max-time 10 {url} || echo failed; sleep 0.2; done"
        ),
    );
    let metadata =
        json!({"name": "robot", "annotations": {"kubernetes.io/service-account.name": "default"}});
    kube::create(
        &json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token", "metadata": metadata}),
    );
    let token = kubectl(&["create", "token", "default", "--duration", "2h"]).line();
    let with_token = format!("--insecure --header 'Authorization: Bearer {token}'");
    on(
        "w1",
        "cp /etc/kubernetes/pki/ca.crt /root/old-ca; cp -L /var/lib/kubelet/pki/kubelet-client-current.pem /root/old-client",
    );
    let old = || {
        [
            ask("--insecure --cert old-client"),
            ask(&with_token),
            ask("--cacert old-ca --cert /var/lib/kubelet/pki/kubelet-client-current.pem"),
        ]
    };
    let keys =
        || on("c1", "cd /etc/kubernetes/pki; cat ca.key sa.key front-proxy-ca.key etcd/ca.key");
    let old_keys = keys();
    on("c1", "cp -r /etc/kubernetes/pki/etcd /root");
    let etcd_takes_an_old_client = || {
        let ask = "curl --fail --cacert ca.crt --cert peer.crt --key peer.key https://127.0.0.1:2379/version";
        try_on("c1", &format!("cd /root/etcd; {ask}")).code == Some(0)
    };

    fleet.drover(&["certs", "retire-ca", "--yes"]).exits(1).says(&["no old CA"]);
    fleet.drover(&["certs", "rotate-ca", "--yes", "--no-wait"]).ok();
    eventually("a control plane signs with the new CA", 900, || keys() != old_keys);
    fleet.drover(&["certs", "retire-ca", "--yes"]).exits(1).says(&["not in use everywhere"]);
    fleet.restart();
    await_the_end(fleet);
    await_calm(fleet);
    assert_eq!(old(), ["200"; 3]);
    assert!(etcd_takes_an_old_client());
    fleet.await_status(&["drover certs retire-ca"]);

    let refused = fleet.drover(&["certs", "retire-ca", "--yes"]).exits(1);
    let refused =
        refused.says(&["shop/robot", "kube-system/kube-proxy", "drover kubeconfig"]).text();
    assert!(!refused.contains("drover-coordinator"), "{refused}");
    on("c3", "cp /etc/kubernetes/admin.conf /etc/kubernetes/forgotten.conf");
    let forgotten = on("w1", "base64 --wrap 0 /root/old-client");
    on(
        "c3",
        &format!(
            "sed -i 's|client-certificate-data: .*|client-certificate-data: {forgotten}|' /etc/kubernetes/forgotten.conf"
        ),
    );
    fleet
        .drover(&["certs", "retire-ca", "--yes", "--force"])
        .exits(1)
        .says(&["c3: /etc/kubernetes/forgotten.conf"]);
    on("c3", "rm /etc/kubernetes/forgotten.conf");
    fleet.fetch_kubeconfig();
    kubectl(&["delete", "secret", "robot"]).ok();
    kubectl(&["--namespace=kube-system", "rollout", "restart", "daemonset/kube-proxy"]).ok();
    eventually("only the first kubeconfig is left", 180, || {
        let refused = fleet.drover(&["certs", "retire-ca", "--yes"]).exits(1).text();
        refused.contains("drover kubeconfig") && !refused.contains("these ")
    });
    fleet.drover(&["certs", "retire-ca", "--yes", "--force", "--no-wait"]).ok();
    await_the_end(fleet);
    await_calm(fleet);

    assert_eq!(old(), ["401", "401", "000"]);
    assert!(!etcd_takes_an_old_client());
    for node in PLANES {
        on(
            node,
            "cd /etc/kubernetes/pki; test $(cat ca.crt sa.pub front-proxy-ca.crt etcd/ca.crt apiserver.crt | grep -c BEGIN) = 5",
        );
    }
    assert!(old_keys.split("-----BEGIN").skip(1).all(|it| !keys().contains(it.trim())));
    let published =
        kube::get(&["--namespace=kube-system", "configmap", "extension-apiserver-authentication"]);
    assert_eq!(published["data"].to_string().matches("BEGIN").count(), 2);
    kubectl(&["logs", "deployment/web"]).ok();
    assert_secret_is_readable(VIP);
    on("w1", "touch /root/enough");
    let answers = requests.wait().line();
    assert!(
        answers.lines().count() > 500 && answers.lines().all(|it| it == "ok"),
        "{} failed",
        answers.matches("failed").count()
    );
    eprintln!("{} requests, and none failed", answers.lines().count());
}
