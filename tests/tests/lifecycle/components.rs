use drover_tests::{kube, lab};
use serde_json::{Value, json};

use crate::*;

pub const WEBHOOK: &str = "apiVersion: v1
kind: Config
clusters: [{name: tokens, cluster: {server: 'http://10.77.0.13:8002/review'}}]
users: [{name: api, user: {}}]
contexts: [{name: only, context: {cluster: tokens, user: api}}]
current-context: only
";
/// It takes the one token in a file.
const REVIEWER: &str = r#"
import http.server, json
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_known = review["spec"]["token"] == open("/srv/token").read().strip()
        review["status"] = {"authenticated": is_known, "user": {"username": "token-holder"}}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())
http.server.ThreadingHTTPServer(("10.77.0.13", 8002), Handler).serve_forever()
"#;

pub fn every_api_server_asks_the_webhook_about_tokens(_: &mut Life) {
    on("w1", "echo first >/srv/token");
    let _server = lab::spawn("w1", &format!("exec timeout 120 python3 -c '{REVIEWER}'"));
    let answer = |node: &str, token: &str| {
        let ask = format!("--silent --insecure --header 'Authorization: Bearer {token}'");
        on(node, &format!("curl {ask} https://localhost:6443/api/v1/secrets"))
    };
    for node in PLANES {
        eventually("the token is someone's", 30, || answer(node, "first").contains("token-holder"));
        assert!(answer(node, "other").contains("Unauthorized"));
    }
    // Without `cacheTTL`, it would be good for two more minutes.
    on("w1", "echo second >/srv/token");
    eventually("the old token has ended", 60, || answer("c3", "first").contains("Unauthorized"));
}

pub fn a_bad_flag_stops_at_the_first_control_plane(life: &mut Life) {
    let before = PLANES.map(api_server);
    let bad = life.spec().replace("args: {shutdown", "args: {no-such-flag: 1, shutdown");
    life.fleet.apply(&bad).exits(1).says(&[
        "c1",
        "kube-apiserver died",
        "unknown flag: --no-such-flag",
        "rolled back",
    ]);
    assert_eq!(PLANES.map(api_server)[1..], before[1..]);
    assert!(!api_server("c1").is_empty());
    life.await_calm();
    let bad = life.spec().replace("args: {snapshot", "args: {no-such-flag: 1, snapshot");
    life.fleet.apply(&bad).exits(1).says(&["c1", "etcd died", "no-such-flag", "rolled back"]);
    assert_etcd_is_tuned("c1");
    for node in PLANES {
        on(node, "! grep -rq no-such-flag /etc/kubernetes");
    }
    for node in &PLANES[1..] {
        on(node, "! grep -rq no-such-flag /var/log/pods");
    }
}

/// The API server is ready and takes no kubelet's certificate, and there is no other.
pub fn a_change_that_locks_the_kubelet_out_is_taken_back(life: &mut Life) {
    let flag = "client-ca-file=/etc/kubernetes/pki/etcd/ca.crt";
    let bad = life
        .spec()
        .replace("args: {shutdown", &format!("args: {{{}, shutdown", flag.replace('=', ": ")));
    let before = lab::invocation("c1");
    let apply = life.fleet.start_apply(&bad);
    eventually("the kubelet on trial is turned away", 120, || {
        let now = lab::invocation("c1");
        now != before
            && on("c1", &format!("journalctl _SYSTEMD_INVOCATION_ID={now}"))
                .contains("Unauthorized")
    });
    // This fails the trial without the wait for its deadline.
    on("c1", "systemctl restart kubelet");
    eventually("the old manifest is back", 60, || {
        !on("c1", "cat /etc/kubernetes/manifests/kube-apiserver.yaml").contains(flag)
    });
    // A kubelet that starts now runs the old manifest beside the candidate, which keeps the port.
    on("c1", "systemctl restart kubelet");
    apply.wait().exits(1).says(&["c1", "rolled back"]);
    let commands = on("c1", "for pid in $(pidof kube-apiserver); do cat /proc/$pid/cmdline; done");
    assert!(commands.contains("client-ca-file=") && !commands.contains(flag), "{commands}");
    kubectl(&["get", "namespace", kube::NAMESPACE]).ok();
}

fn guard_of_secret(name: &str) -> [Value; 2] {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["secrets"], "resourceNames": [name]});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]});
    let binding = json!({"policyName": "guard", "validationActions": ["Deny"]});
    [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)].map(|(kind, spec)| {
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "guard"}, "spec": spec})
    })
}

/// What etcd holds for a Secret.
fn stored(node: &str, secret: &str) -> String {
    let pki = "/etc/kubernetes/pki/etcd";
    on(
        node,
        &format!(
            "nsenter --target $(pidof etcd) --mount /bin/etcdctl --cacert {pki}/ca.crt --cert {pki}/server.crt \
             --key {pki}/server.key get /registry/secrets/shop/{secret} | tr -cd '[:print:]'"
        ),
    )
}

#[track_caller]
fn assert_encrypted(node: &str, key: &str) {
    let bytes = stored(node, "plain");
    assert!(
        bytes.contains(&format!("k8s:enc:secretbox:v1:{key}:")) && !bytes.contains("open-sesame"),
        "{bytes}"
    );
    assert_eq!(kube::get(&["secret", "plain"])["data"]["word"], "b3Blbi1zZXNhbWU=");
}

pub fn a_secret_leaves_etcds_bytes(life: &mut Life) {
    kubectl(&["create", "secret", "generic", "plain", "--from-literal", "word=open-sesame"]).ok();
    assert!(stored("c2", "plain").contains("open-sesame"));
    // c2 cannot store the key, which c1 has by then and must keep.
    on("c2", "chattr +i /etc/kubernetes/drover/files");
    life.set("secretsEncryption", "true").exits(1).says(&["c2", "not permitted", "paused"]);
    assert!(!life.fleet.log().contains("goes back to"));
    on("c2", "chattr -i /etc/kubernetes/drover/files");
    // This Secret comes before the other one, and may not be written.
    kubectl(&["create", "secret", "generic", "guarded"]).ok();
    let guard = guard_of_secret("guarded");
    guard.iter().for_each(kube::create);
    life.fleet.drover(&["rollout", "resume"]).ok();
    life.fleet.apply(&life.spec()).exits(1).says(&[
        "to encrypt Secrets with key 1",
        "rewrote ",
        "refuses to write shop/guarded",
    ]);
    assert_encrypted("c2", "key1");
    assert!(!stored("c2", "guarded").contains("k8s:enc:"));
    kubectl(&["delete", "validatingadmissionpolicy,validatingadmissionpolicybinding", "guard"])
        .ok();
    eventually("the last one is encrypted too", 120, || {
        stored("c2", "guarded").contains("k8s:enc:")
    });
    eventually("that has ended", 30, || life.fleet.json("status")["kubernetes"]["failure"] == "");
    assert_eq!(life.fleet.plan_json(&life.spec())["hasChanges"], false);
}

pub fn a_certificate_near_its_end_is_renewed_unasked(life: &mut Life) {
    const FILE: &str = "/etc/kubernetes/pki/front-proxy-client.crt";
    let before = api_server("c1");
    on(
        "c1",
        &format!(
            "cd /etc/kubernetes/pki
             openssl x509 -in {FILE} -x509toreq -key front-proxy-client.key -copy_extensions copy |
               openssl x509 -req -CA front-proxy-ca.crt -CAkey front-proxy-ca.key -copy_extensions copy \
                 -days 59 -out short.crt
             mv short.crt {FILE}"
        ),
    );
    eventually("it is renewed, and in use", 300, || {
        lab::try_on("c1", &format!("openssl x509 -in {FILE} -checkend $((300 * 86400))")).code
            == Some(0)
            && life.fleet.json("status")["phase"] == "completed"
    });
    assert_ne!(api_server("c1"), before);
    let history = life.fleet.drover(&["history"]).line();
    assert_eq!(
        history.matches("to renew the control planes' certificates").count(),
        1,
        "{history}"
    );
}

pub fn certificates_are_renewed_and_a_key_is_rotated(life: &mut Life) {
    let served = || {
        on(
            "c1",
            &format!(
                "openssl s_client -connect {VIP}:6443 </dev/null 2>/dev/null | openssl x509 -noout -serial -ext subjectAltName"
            ),
        )
    };
    let (before, until) =
        (served(), life.fleet.json("status")["kubernetes"]["certificatesExpire"].to_string());
    life.fleet.drover(&["certs", "renew", "--yes"]).ok();
    assert_ne!(served(), before);
    let renewed_until = life.fleet.json("status")["kubernetes"]["certificatesExpire"].to_string();
    assert!(renewed_until > until);

    life.section.insert("certSANs", "[api.lab.test]".into());
    life.set("secretsEncryption", "{key: 2}").ok();
    assert_encrypted("c1", "key2");
    assert!(served().contains("api.lab.test") && served().contains(VIP));
}
