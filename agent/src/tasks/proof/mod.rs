//! The node's part of the proof: new connections, from the machine and from inside a pod of Drover's.

mod dns;

use std::fs::File;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use drover_proto::text::error_chain;
use drover_proto::v1::{PodFindings, PodTest};
use drover_proto::{NAMESPACE, PROBE_LABEL};
use nix::sched::{CloneFlags, setns};

use crate::sys::error::HostError;
use crate::sys::runtime::Runtime;
use crate::sys::thread;

const CONNECT_PATIENCE: Duration = Duration::from_secs(2);
/// Long enough for the other pod's try. The kernel answers it, so nothing is ever accepted or read.
const PORT_LIFE: Duration = Duration::from_secs(20);

/// What keeps the tests from running at all counts as their failure: it would keep `kubectl exec` out too.
pub async fn test_pod(runtime: Result<Runtime, HostError>, test: PodTest) -> PodFindings {
    let connections = test.connect.len();
    let resolves = !test.resolve.is_empty();
    let run = async {
        let labels = [
            ("io.kubernetes.pod.uid", &*test.uid),
            ("io.kubernetes.pod.namespace", NAMESPACE),
            (PROBE_LABEL, "true"),
        ];
        let labels = labels.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect();
        let pid = runtime?.cri.process_of_pod(labels).await?;
        let pid =
            pid.ok_or(HostError::Refused("the runtime has no such pod of Drover's".into()))?;
        // The thread ends with the tests, and with it its stay in the pod's network.
        let (findings, listener) = thread::run(async move { inside(pid, &test) }).await??;
        tokio::spawn(async move {
            tokio::time::sleep(PORT_LIFE).await;
            drop(listener);
        });
        Ok::<_, HostError>(findings)
    };
    run.await.unwrap_or_else(|error| PodFindings {
        port: 0,
        connect_errors: vec![error_chain(&error); connections],
        resolve_error: if resolves { error_chain(&error) } else { String::new() },
    })
}

fn inside(pid: u64, test: &PodTest) -> Result<(PodFindings, Option<TcpListener>), HostError> {
    let failed = |error| HostError::Refused(format!("cannot enter the pod's network: {error}"));
    let network = File::open(format!("/proc/{pid}/ns/net")).map_err(failed)?;
    setns(network, CloneFlags::CLONE_NEWNET).map_err(|errno| failed(errno.into()))?;
    // Where IPv6 is on, its socket takes both kinds.
    let anywhere =
        [SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0)), (Ipv4Addr::UNSPECIFIED, 0).into()];
    let listener =
        test.listen.then(|| TcpListener::bind(&anywhere[..])).transpose().map_err(failed)?;
    let connect = |address: &String| {
        let parsed = address.parse().map_err(std::io::Error::other);
        let error = parsed.and_then(|it| TcpStream::connect_timeout(&it, CONNECT_PATIENCE)).err();
        error.map(|error| format!("{address}: {error}")).unwrap_or_default()
    };
    let resolve = |expected| {
        let settings =
            std::fs::read(format!("/proc/{pid}/root/etc/resolv.conf")).unwrap_or_default();
        dns::check(&settings, expected).err()
    };
    let findings = PodFindings {
        port: listener
            .as_ref()
            .and_then(|it| it.local_addr().ok())
            .map_or(0, |it| it.port().into()),
        connect_errors: test.connect.iter().map(connect).collect(),
        resolve_error: test.resolve.parse().ok().and_then(resolve).unwrap_or_default(),
    };
    Ok((findings, listener))
}
