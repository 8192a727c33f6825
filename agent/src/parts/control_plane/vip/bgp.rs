//! BIRD announces the address from every node whose API server is ready.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::path::Path;
use std::time::{Duration, Instant};

use drover_proto::durable;
use drover_spec::NodeConfig;
use drover_spec::kubernetes::{Bgp, Peer, Vip};
use tokio::process::Command;

use super::service::{PORT, Service};
use super::vrrp;
use crate::sys::error::HostError;
use crate::sys::tools::Tools;
use crate::sys::{packages, program, secrets};

pub const CONFIG: &str = "/etc/kubernetes/drover/bird.conf";
pub const SCRIPT: &str = "/etc/kubernetes/drover/announce";
const SOCKET: &str = "/run/drover-vip/bird.ctl";
const PACKAGED_UNIT: &str = "/etc/systemd/system/bird.service";
const BGP_PORT: u16 = 179;
/// BIRD always listens, and Calico or MetalLB may have the usual port. It opens the sessions itself.
const OWN_PORT: u16 = 11179;
/// What the kernel takes for TCP's MD5 option.
const LONGEST_PASSWORD: usize = 80;
const TIME_TO_CONNECT: Duration = Duration::from_secs(30);

struct Session<'a> {
    peer: &'a Peer,
    source: IpAddr,
    password: Option<String>,
}

pub async fn prepare(node: &NodeConfig, vip: &Vip, bgp: &Bgp) -> Result<Service, HostError> {
    let address = vip.address;
    let mut sessions = Vec::new();
    for (peer, source) in own_peers(bgp) {
        let password = peer.password.as_ref().map(|it| password(node, it)).transpose()?;
        sessions.push(Session { peer, source, password });
    }
    let config = config(address, bgp, &sessions).ok_or(HostError::Refused(
        "it has a route to none of the `peers` that are meant for it; see their `nodes`".into(),
    ))?;
    install(node).await?;
    durable::write(Path::new(SCRIPT), include_bytes!("announce.sh"), 0o700)?;
    let mut files = vec![(CONFIG, config)];
    let mut start = format!("/bin/sh {SCRIPT} {CONFIG} {SOCKET} {PORT} {address}");
    // The machines of that network ask no router, and would keep a dead node's hardware address.
    if let Ok(interface) = vrrp::interface(vip).await {
        files.extend(vrrp::prepare(node, vip).await?.files);
        start += &format!(" {interface} {}", vrrp::command());
    }
    let commands =
        format!("ExecStart={start}\nExecStopPost=-ip address flush dev lo to {address}\n");
    Ok(Service { files, commands })
}

/// Each with this node's address towards it.
fn own_peers(bgp: &Bgp) -> impl Iterator<Item = (&Peer, IpAddr)> {
    let reached = bgp.peers.iter().filter_map(|it| Some((it, source_towards(it.address)?)));
    reached
        .filter(|(peer, own)| peer.nodes.is_empty() || peer.nodes.iter().any(|it| it.contains(own)))
}

/// A router takes one session from an address, and may drop the older one for it.
pub async fn rival(bgp: &Bgp) -> Option<String> {
    let own = durable::read(Path::new(CONFIG)).ok()?.unwrap_or_default();
    for (Peer { address, .. }, _) in own_peers(bgp) {
        let filter = format!("dst [{address}] and ( sport = :{BGP_PORT} or dport = :{BGP_PORT} )");
        let mut sockets = Command::new("ss");
        sockets.args(["--no-header", "--tcp", "--numeric", "state", "established", &filter]);
        if !own.contains(&format!("neighbor {address} "))
            && !program::stdout(&mut sockets).await.ok()?.trim().is_empty()
        {
            return Some(format!(
                "another program has a BGP session with {address}, which Drover's would end; peer with another address of that router"
            ));
        }
    }
    None
}

async fn install(node: &NodeConfig) -> Result<(), HostError> {
    if program::is_installed("bird") {
        return Ok(());
    }
    // Debian starts the package's own BIRD, which would delete the routes of Calico's.
    durable::link(Path::new(PACKAGED_UNIT), Path::new("/dev/null"))?;
    let package = if program::is_installed("apt-get") { "bird2" } else { "bird" };
    let tools = Tools::of(node)?;
    packages::install_package(&tools, package).await.map_err(|error| tools.masked(error))
}

/// The kernel's choice. Nothing is sent.
fn source_towards(peer: IpAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind(if peer.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect((peer, BGP_PORT)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

fn password(node: &NodeConfig, secret: &str) -> Result<String, HostError> {
    let value = secrets::read(node, secret)?;
    let text = str::from_utf8(&value).ok().map(str::trim).filter(|it| fits_a_string(it));
    text.map(Into::into).ok_or_else(|| {
        HostError::Refused(format!(
            "the secret {secret} must be one line of at most {LONGEST_PASSWORD} bytes, with no \" and no \\"
        ))
    })
}

/// BIRD 2 has no escapes, and BIRD 3 has.
fn fits_a_string(text: &str) -> bool {
    (1..=LONGEST_PASSWORD).contains(&text.len())
        && !text.contains(|c: char| c.is_control() || c == '"' || c == '\\')
}

/// `None` without a session. It has no kernel protocol, so it never touches the node's routes.
fn config(address: IpAddr, bgp: &Bgp, sessions: &[Session<'_>]) -> Option<String> {
    let id = match sessions.first()?.source {
        IpAddr::V4(own) => own,
        IpAddr::V6(own) => {
            let [.., a, b, c, d] = own.octets();
            Ipv4Addr::new(a, b, c, d).max(Ipv4Addr::from(1))
        }
    };
    let (family, length) = if address.is_ipv4() { ("ipv4", 32) } else { ("ipv6", 128) };
    let Bgp { asn, hold_seconds, .. } = bgp;
    let mut text = format!(
        "log stderr all;\nrouter id {id};\nprotocol device {{}}\n\
         protocol direct {{\n  interface \"lo\";\n  {family} {{ import where net = {address}/{length}; }};\n}}\n"
    );
    for Session { peer, password, .. } in sessions {
        let password = password.iter().map(|it| format!("  password \"{it}\";\n"));
        // With a graceful restart, a router would keep the route of a node that is dead.
        text += &format!(
            "protocol bgp '{0}' {{\n  local port {OWN_PORT} as {asn};\n  neighbor {0} port {BGP_PORT} as {1};\n  multihop;\n{2}  \
             hold time {hold_seconds};\n  graceful restart off;\n  connect delay time 1;\n  connect retry time 5;\n  error wait time 1, 10;\n  \
             {family} {{ import none; export where source = RTS_DEVICE; next hop self; }};\n}}\n",
            peer.address,
            peer.asn,
            password.collect::<String>()
        );
    }
    Some(text)
}

/// One is enough, so that a router that is down holds up no change.
pub async fn await_session() -> Result<(), HostError> {
    let began = Instant::now();
    loop {
        let said = program::stdout(Command::new("birdc").args(["-s", SOCKET, "show", "protocols"]))
            .await?;
        let states = states(&said);
        if states.iter().any(|it| it.ends_with(": Established")) {
            return Ok(());
        }
        if began.elapsed() > TIME_TO_CONNECT {
            let why = match states.is_empty() {
                true => "BIRD does not run; see `journalctl --unit drover-vip`".into(),
                false => states.join(", "),
            };
            return Err(HostError::Refused(format!("no router takes its BGP session ({why})")));
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// The columns are name, protocol, table, state, since, and the rest.
fn states(table: &str) -> Vec<String> {
    let state = |line: &str| match &line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, "BGP", _, _, _, rest @ ..] => Some(format!("{name}: {}", rest.join(" "))),
        _ => None,
    };
    table.lines().filter_map(state).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_cannot_leave_its_string() {
        assert!(fits_a_string("a b#;{}'$"));
        for bad in ["", "a\"; include \"/etc/shadow", "a\nb", "a\\", &"x".repeat(81)] {
            assert!(!fits_a_string(bad), "{bad}");
        }
    }
}
