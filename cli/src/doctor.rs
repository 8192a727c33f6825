//! `drover doctor`: checks this machine's side, and has the coordinator check the rest.

use std::os::unix::fs::PermissionsExt;
use std::process::ExitCode;

use drover_engine::Time;
use drover_proto::channel::DialError;
use drover_proto::credentials::Holder;
use drover_proto::finding::{SYNC_THE_CLOCK, clock_offset};
use drover_proto::now;
use drover_proto::v1::{self, Finding};
use tonic::Code;

use crate::args::Global;
use crate::client::{self, Client};
use crate::failure::{Failure, Outcome};
use crate::output::table;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const NEW_CREDENTIALS: &str =
    "have an admin run `drover user add`, or copy admin.yaml from the coordinator's data folder";

pub async fn run(global: &Global) -> Outcome {
    let mut findings = Vec::new();
    let last = examine(global, &mut findings).await.err();
    findings.extend(last);
    global.output.print(&findings, || {
        let rows = findings.iter().flat_map(|it| {
            let fix = (!it.fix.is_empty())
                .then(|| [String::new(), String::new(), format!("Fix: {}", it.fix)]);
            [[it.verdict.clone(), it.check.clone(), it.detail.clone()]].into_iter().chain(fix)
        });
        table(&[], rows)
    })?;
    Ok(if findings.iter().any(Finding::is_problem) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Returns the problem after which nothing more can be checked.
async fn examine(global: &Global, findings: &mut Vec<Finding>) -> Result<(), Finding> {
    let unusable = |why: String| Finding::problem("Credentials", why, NEW_CREDENTIALS);
    let path = client::config_path(global).map_err(|it| unusable(it.to_string()))?;
    let credentials = client::credentials(global).map_err(|it| unusable(it.to_string()))?;
    let Holder { name, role, not_after, .. } =
        Holder::from_pem(&credentials.certificate).map_err(|it| unusable(it.to_string()))?;
    let shown = path.display();
    findings.push(match path.metadata().is_ok_and(|it| it.permissions().mode() & 0o004 != 0) {
        true => Finding::warning(
            "Credentials",
            format!("anyone may read {shown}"),
            format!("run `chmod o-r {shown}`"),
        ),
        false => Finding::ok(
            "Credentials",
            format!("{shown} is for the user {name} (role {role}), until {not_after}"),
        ),
    });

    let mut client = client::reach(&credentials).await.map_err(|it| unreachable(&it))?;
    let asked = now();
    let identity = client.identify(v1::Query {}).await.map_err(refused)?.into_inner();
    findings.push(Finding::ok(
        "Connection",
        format!("the coordinator answers at {}", credentials.server),
    ));
    findings.push(match clock_offset(asked, Time(identity.clock), now()) {
        Some(offset) => Finding::problem(
            "Clock",
            format!("the coordinator is {offset}, by this machine's clock"),
            format!("find the one that is wrong, and {SYNC_THE_CLOCK}"),
        ),
        None => Finding::ok("Clock", "this machine's agrees with the coordinator's"),
    });
    let versions = format!("this command is {VERSION}, and the coordinator {}", identity.version);
    findings.push(match identity.version == VERSION {
        true => Finding::ok("Version", versions),
        false => Finding::warning(
            "Version",
            versions,
            "upgrade the older one, or they may read a spec differently",
        ),
    });
    findings.extend(diagnose(client).await?);
    Ok(())
}

async fn diagnose(mut client: Client) -> Result<Vec<Finding>, Finding> {
    Ok(client.diagnose(v1::Query {}).await.map_err(refused)?.into_inner().findings)
}

fn unreachable(error: &DialError) -> Finding {
    let (check, fix) = match error {
        DialError::Clock { .. } => {
            ("Clock", "run `timedatectl set-ntp true`, here and on the coordinator")
        }
        DialError::Credentials(_) | DialError::Rejected(_) => ("Credentials", NEW_CREDENTIALS),
        DialError::NoLeader => {
            ("Connection", "see `journalctl -u drover-coordinator` on each coordinator")
        }
        _ => (
            "Connection",
            "check `server` in the config, the firewall, and `systemctl status drover-coordinator` there",
        ),
    };
    Finding::problem(check, error.to_string(), fix)
}

fn refused(status: tonic::Status) -> Finding {
    let (code, why) = (status.code(), Failure::from(status).to_string());
    match code {
        Code::Unimplemented => Finding::problem("Version", why, "upgrade the coordinator"),
        Code::Unauthenticated | Code::PermissionDenied => {
            Finding::problem("Credentials", why, NEW_CREDENTIALS)
        }
        _ => Finding::problem("Connection", why, "see `journalctl -u drover-coordinator` there"),
    }
}
