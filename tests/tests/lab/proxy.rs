use drover_tests::lab::{self, lab, on, try_on};
use drover_tests::{Cluster, eventually};

/// A real proxy on a machine that goes with the test.
fn start_proxy(port: u16, more: &str) {
    on(
        "new1",
        &format!(
            "printf '%s\\n' 'Port {port}' '{more}' >/srv/{port}.conf
             systemd-run --quiet --unit proxy-{port} tinyproxy -d -c /srv/{port}.conf"
        ),
    );
    eventually("the proxy listens", 30, || on("new1", "ss -ltn").contains(&format!(":{port} ")));
}

#[test]
fn an_agent_that_has_only_a_proxy_is_installed_enrolls_and_takes_changes() {
    let mut cluster = Cluster::with(&[]);
    lab(&["add", "new1", "21"]).ok();
    start_proxy(3128, "BasicAuth ops hush");
    start_proxy(3129, "");
    let port = cluster.address.rsplit_once(':').unwrap().1.to_owned();
    let cut_off = format!("iptables -A OUTPUT -d 10.77.0.1 -p tcp --dport {port} -j REJECT");
    on("n1", &cut_off);

    let token = cluster.token(&[]);
    cluster.join("n1", &token, "").exits(1);
    for (proxy, code, why) in [
        ("ops:hush-no@10.77.0.21:3128", 1, "proxy 10.77.0.21:3128"),
        ("socks5://ops:hush@a", 2, "no HTTP proxy"),
    ] {
        let refused =
            cluster.join("n1", &token, &format!("--proxy {proxy}")).exits(code).says(&[why]);
        assert!(!refused.text().contains("hush"));
    }
    cluster.join("n1", &token, "--proxy http://ops:hush@10.77.0.21:3128").ok();
    cluster.nodes = vec!["n1"];
    cluster.await_connected(&["n1"]);
    cluster.restart();
    cluster.await_connected(&["n1"]);
    cluster.join("n1", &token, "").ok().says(&["Already enrolled"]);
    let pools = "  - {name: far, host: {proxy: 'http://10.77.0.21:3129'}}\n";
    cluster.await_connected(&["n1"]);
    cluster.apply(&(cluster.spec(&crate::max_pods(88), "") + pools)).ok();
    assert!(lab::runs_with("n1", "--max-pods=88"));
    let said = try_on("n1", "drover-agent status; journalctl --unit drover-agent")
        .ok()
        .says(&["10.77.0.21:3128"]);
    assert!(!said.text().contains("hush"));

    let user_data = cluster.drover(&["cloud-init", "--pool", "far"]).ok().stdout;
    lab::launch("new2", "22", &format!("{user_data}bootcmd: ['{cut_off}']\n"));
    cluster.await_connected(&["new2"]);
    try_on("new2", "drover-agent status").ok().says(&["10.77.0.21:3129"]);

    start_proxy(3130, "");
    cluster.apply(&cluster.spec("host: {proxy: 'http://10.77.0.21:3130'}", "")).ok();
    on("new1", "systemctl stop proxy-3128");
    eventually("it has moved to the proxy of its settings", 60, || {
        on("n1", "drover-agent status").contains("10.77.0.21:3130")
    });
    cluster.await_connected(&["n1"]);
}
