//! FRR, on a machine of its own, as the router that the control planes announce the API's address to.

use std::time::{Duration, Instant};

use drover_tests::run;

use crate::*;

pub const VIP: &str = "10.78.0.100";
pub const SECTION: &str =
    "vip: {address: 10.78.0.100, bgp: {asn: 65001, peers: [{address: 10.77.0.50, asn: 65000}]}}";

pub fn start() {
    lab(&["add", "router", "50"]).ok();
    on(
        "router",
        "cd /proc/sys/net/ipv4; echo 1 >ip_forward; echo 0 | tee conf/*/send_redirects
         sed -i s/^bgpd=no/bgpd=yes/ /etc/frr/daemons
         cat >/etc/frr/frr.conf <<END
router bgp 65000
 no bgp ebgp-requires-policy
 neighbor planes peer-group
 neighbor planes remote-as 65001
 bgp listen range 10.77.0.0/24 peer-group planes
 address-family ipv4 unicast
  maximum-paths 1
END
         systemctl restart frr",
    );
    run(std::process::Command::new("ip").args(["route", "add", VIP, "via", "10.77.0.50"]), "").ok();
}

fn announcers() -> Vec<String> {
    announcers_of(VIP)
}

fn announcers_of(address: &str) -> Vec<String> {
    let said = on("router", &format!("vtysh --command 'show bgp ipv4 {address}/32 json'"));
    let said: Value = serde_json::from_str(&said).unwrap();
    let paths = said["paths"].as_array().into_iter().flatten();
    paths.map(|it| it["nexthops"][0]["ip"].as_str().unwrap().to_owned()).collect()
}

/// The control plane that the router sends to, with its address.
fn chosen() -> (String, String) {
    let routes: Value =
        serde_json::from_str(&on("router", &format!("ip -json route get {VIP}"))).unwrap();
    let address = routes[0]["gateway"].as_str().unwrap().to_owned();
    (format!("c{}", address.rsplit('.').next().unwrap().parse::<u8>().unwrap() - 9), address)
}

pub fn the_address_follows_the_api_servers_that_are_ready(fleet: &mut Blank) {
    eventually("all three announce it", 60, || announcers().len() == 3);
    let (node, address) = chosen();
    on(&node, "kill -STOP $(pidof kube-apiserver)");
    eventually("a frozen one withdraws it", 15, || !announcers().contains(&address));
    on(&node, "kill -CONT $(pidof kube-apiserver)");
    eventually("it announces it again", 120, || announcers().len() == 3);
    await_calm(fleet);

    let (node, _) = chosen();
    cut_the_power_of(&node);
    assert_ne!(chosen().0, node);
    lab(&["boot", &node]).ok();
    eventually("it is back", 180, || announcers().len() == 3);
}

fn cut_the_power_of(node: &str) {
    // First, or the kernel that outlives the machine would close its sessions.
    on(node, "ip link set eth0 down");
    let cut = Instant::now();
    lab(&["cut", node]).ok();
    while !api_answers() {
        assert!(cut.elapsed() < Duration::from_secs(10), "the API is still out of reach");
    }
    eprintln!("the API answered {:.1?} after the cut", cut.elapsed());
}

/// The tests' own requests then pass no router.
pub fn an_address_in_the_nodes_network_moves_too(address: &str, planes: [&str; 2]) {
    eventually("both announce it", 60, || announcers_of(address).len() == 2);
    let holders = || {
        let holds = |node: &&str| on(node, "ip -brief address show scope global").contains(address);
        Vec::from_iter(planes.into_iter().filter(holds))
    };
    let [holder] = holders()[..] else { panic!("{:?} have it", holders()) };
    cut_the_power_of(holder);
    eventually("the router drops its route", 7, || announcers_of(address).len() == 1);
    lab(&["boot", holder]).ok();
    eventually("it is back", 180, || announcers_of(address).len() == 2);
}
