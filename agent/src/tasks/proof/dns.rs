//! Looks a cluster name up as a pod's own resolver would, by its `resolv.conf`.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::time::{Duration, Instant};

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, TYPE};

/// Short, so that it also shows that the search path fits the cluster's domain.
const NAME: &str = "kubernetes.default";
const ANSWER_PATIENCE: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(5);

pub fn check(resolv_conf: &[u8], expected: IpAddr) -> Result<(), String> {
    let (config, _) = resolv_conf::Config::parse_with_errors(resolv_conf);
    let servers: Vec<IpAddr> = config.nameservers.iter().map(Into::into).collect();
    let domains: Vec<_> = config.get_last_search_or_domain().map(String::as_str).collect();
    let began = Instant::now();
    for domain in domains.iter().take_while(|_| began.elapsed() < PATIENCE) {
        let name = format!("{NAME}.{}", domain.trim_end_matches('.'));
        let mut answer = Err("its resolv.conf names no server".to_owned());
        for server in servers.iter().take(3) {
            answer = answer
                .or_else(|_| ask(*server, &name, expected).map_err(|it| format!("{server}: {it}")));
        }
        match answer.map_err(|why| format!("a pod cannot resolve {name}: {why}"))?[..] {
            [] => {}
            ref found if found.contains(&expected) => return Ok(()),
            [other, ..] => {
                return Err(format!("a pod resolves {name} to {other}, not to {expected}"));
            }
        }
    }
    Err(format!(
        "a pod cannot resolve {NAME} with the search path [{}] and the servers {servers:?}",
        domains.join(", ")
    ))
}

/// The addresses of the same family as `like`.
fn ask(server: IpAddr, name: &str, like: IpAddr) -> io::Result<Vec<IpAddr>> {
    let mut query = Packet::new_query(fastrand::u16(..));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    let kind = if like.is_ipv4() { TYPE::A } else { TYPE::AAAA };
    let name = Name::new(name).map_err(io::Error::other)?;
    query.questions.push(Question::new(name, kind.into(), CLASS::IN.into(), false));
    let own: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((own, 0))?;
    socket.set_read_timeout(Some(ANSWER_PATIENCE))?;
    socket.connect((server, 53))?;
    socket.send(&query.build_bytes_vec().map_err(io::Error::other)?)?;
    let mut bytes = [0; 1232];
    let length = socket.recv(&mut bytes).map_err(|error| match error.kind() {
        io::ErrorKind::WouldBlock => io::Error::other("no answer"),
        _ => error,
    })?;
    let answers = Packet::parse(&bytes[..length]).map_err(io::Error::other)?.answers;
    let address = |data: &RData| match data {
        RData::A(it) => Some(Ipv4Addr::from(it.address).into()),
        RData::AAAA(it) => Some(Ipv6Addr::from(it.address).into()),
        _ => None,
    };
    Ok(answers.iter().filter_map(|it| address(&it.rdata)).collect())
}
