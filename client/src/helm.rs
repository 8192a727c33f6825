//! Has the `helm` program turn an add-on's chart into manifests.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use drover_proto::text::one_line;
use drover_spec::Problem;
use drover_spec::kubernetes::{Addon, Chart, Release};

const SOURCE: &str = "# Source: ";
/// Without a cluster Helm knows of no kind, and a chart that asks for one falls back to a version that is
/// long gone. Every cluster that Drover supports serves these.
#[rustfmt::skip]
const SERVED: &[(&str, &[&str])] = &[
    ("admissionregistration.k8s.io/v1", &["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"]),
    ("apiextensions.k8s.io/v1", &["CustomResourceDefinition"]),
    ("apiregistration.k8s.io/v1", &["APIService"]),
    ("apps/v1", &["DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"]),
    ("autoscaling/v2", &["HorizontalPodAutoscaler"]),
    ("batch/v1", &["CronJob", "Job"]),
    ("certificates.k8s.io/v1", &["CertificateSigningRequest"]),
    ("coordination.k8s.io/v1", &["Lease"]),
    ("discovery.k8s.io/v1", &["EndpointSlice"]),
    ("flowcontrol.apiserver.k8s.io/v1", &["FlowSchema", "PriorityLevelConfiguration"]),
    ("networking.k8s.io/v1", &["Ingress", "IngressClass", "NetworkPolicy"]),
    ("node.k8s.io/v1", &["RuntimeClass"]),
    ("policy/v1", &["PodDisruptionBudget"]),
    ("rbac.authorization.k8s.io/v1", &["ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"]),
    ("scheduling.k8s.io/v1", &["PriorityClass"]),
    ("storage.k8s.io/v1", &["CSIDriver", "CSINode", "CSIStorageCapacity", "StorageClass"]),
];

/// The objects for a first install, and those for an upgrade. `folder` is the spec's.
pub fn render(
    folder: &Path,
    addon: &Addon,
    chart: &Chart,
    kubernetes: Option<Release>,
) -> Result<[String; 2], Problem> {
    let scratch = tempfile::tempdir().map_err(cannot_run)?;
    let path = match chart.is_on_disk() {
        true => folder.join(&chart.source),
        false => pull(addon, chart, scratch.path())?,
    };
    let kinds = SERVED.iter().flat_map(|(version, kinds)| {
        kinds.iter().map(move |kind| format!("{version}/{kind}")).chain([(*version).to_owned()])
    });
    let served: Vec<_> = kinds.chain(chart.api_versions.iter().cloned()).collect();
    let steady = |is_upgrade: bool| {
        let mut helm = Command::new("helm");
        helm.args(["template", "--include-crds", "--skip-tests", "--values=-"])
            .args(is_upgrade.then_some("--is-upgrade"))
            .arg(format!("--namespace={}", addon.namespace()))
            .arg(format!("--api-versions={}", served.join(",")))
            .args(kubernetes.map(|it| format!("--kube-version={it}")))
            .args(["--", &addon.name])
            .arg(&path);
        let first = run(&mut helm, addon, &chart.values)?;
        check_is_steady(addon, &first, &run(&mut helm, addon, &chart.values)?)?;
        Ok(first)
    };
    Ok([steady(false)?, steady(true)?])
}

fn pull(addon: &Addon, chart: &Chart, into: &Path) -> Result<PathBuf, Problem> {
    let mut helm = Command::new("helm");
    helm.args(["pull", "--destination"])
        .arg(into)
        .args(chart.repo.iter().map(|it| format!("--repo={it}")))
        .args(chart.version.iter().map(|it| format!("--version={it}")))
        .args(["--", &chart.source]);
    run(&mut helm, addon, "")?;
    let file = drover_proto::durable::children(into).next();
    file.ok_or_else(|| Problem::error(format!("Helm has pulled no chart for {}", addon.name)))
}

fn run(helm: &mut Command, addon: &Addon, input: &str) -> Result<String, Problem> {
    helm.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = helm.spawn().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => {
            Problem::error(format!("the add-on {} is a chart, and there is no `helm`", addon.name))
                .with_help("install Helm 3 or later where you run `drover`")
        }
        _ => cannot_run(error),
    })?;
    // Helm 4 can drop a last line that has no end. If it quits before it has read, its own words say why.
    drop(child.stdin.take().map(|mut pipe| writeln!(pipe, "{input}")));
    let output = child.wait_with_output().map_err(cannot_run)?;
    if !output.status.success() {
        let words = one_line(String::from_utf8_lossy(&output.stderr).trim());
        return Err(Problem::error(format!("Helm fails on the chart of {}: {words}", addon.name)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn cannot_run(error: io::Error) -> Problem {
    Problem::error(format!("cannot run `helm`: {error}"))
}

/// With a cluster, a chart looks up what it has made up before. Here each apply would replace that.
fn check_is_steady(addon: &Addon, first: &str, second: &str) -> Result<(), Problem> {
    if first == second {
        return Ok(());
    }
    let alike = first.lines().zip(second.lines()).take_while(|(one, other)| one == other);
    let template = alike.filter_map(|(line, _)| line.strip_prefix(SOURCE)).last();
    let template = one_line(template.unwrap_or("its first template"));
    let help = "it makes up a password, a certificate or a name; give that in `values`, or name a Secret that exists";
    let message =
        format!("the chart of {} comes out differently each time, in {template}", addon.name);
    Err(Problem::error(message).with_help(help))
}
