//! The proof pulls nothing, so a new proxy is tried here: a node that could pull must not get a dead one.

use drover_proto::v1::CheckResult;
use drover_spec::NodeConfig;

use crate::sys::http::try_server;
use crate::sys::runtime::Runtime;
use crate::sys::runtime::containerd::Containerd;
use crate::sys::systemd::Systemd;

pub async fn check(
    (from, to): (&NodeConfig, &NodeConfig),
    systemd: &Systemd,
    (containerd, runtime): (&Containerd, &Runtime),
    result: &mut CheckResult,
) {
    let Some(new) = to.proxy().filter(|new| from.proxy().is_none_or(|old| old.url != new.url))
    else {
        return;
    };
    let Err(why) = try_server(&new.url).await else { return };
    let way_now = match containerd.running_proxy() {
        Some(proxy) => proxy,
        None => format!(
            "https://{}",
            runtime.sandbox_image(systemd).await.split('/').next().unwrap_or_default()
        ),
    };
    match try_server(&way_now).await {
        Ok(()) => result.problems.push(format!(
            "the new proxy does not answer at {why}, and no image could be pulled; {way_now} does"
        )),
        Err(_) => result.notes.push(format!(
            "the new proxy does not answer at {why}; nor does {way_now}, which pulls use now"
        )),
    }
}
