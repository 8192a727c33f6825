//! `drover import`: finds the input, and prints the spec and what it lacks.

use std::path::{Path, PathBuf};

use drover_import::{Format, Imported, LiveNode, Options, Remark, Variables};
use drover_proto::text::one_line;
use drover_proto::v1;
use drover_spec::kubelet::parse_argv;
use drover_spec::{Digest, MAX_SPEC_BYTES, NodeConfig, Problem, Role};

use crate::args::import::Format as Named;
use crate::args::{Global, Import};
use crate::client;
use crate::failure::{Failure, Outcome, say};
use crate::output::count;
use drover_client::spec_files::{files, files_in, read_all, read_file};

/// The files of values that Terraform reads unasked, in its order.
const AUTOMATIC_VALUES: [&[&str]; 2] =
    [&["terraform.tfvars", "terraform.tfvars.json"], &[".auto.tfvars", ".auto.tfvars.json"]];

pub async fn run(options: Import, global: &Global) -> Outcome {
    let outcome = match &options.path {
        // Its own words only: an excerpt could show a secret.
        Some(path) => from_files(path, &options).map_err(|it| Failure::BadInput(it.one_line()))?,
        None => from_cluster(options.cluster, global).await?,
    };
    let tell = |it: &Remark| say(&format!("{}: {it}", if it.is_error { "error" } else { "note" }));
    let imported = outcome.map_err(|remarks| {
        remarks.iter().for_each(tell);
        let reasons = remarks.iter().filter(|it| it.is_error).count();
        Failure::BadInput(format!("nothing was imported, for {}", count(reasons, "reason")))
    })?;
    imported.remarks.iter().for_each(tell);
    global.output.print(&imported.document, || imported.yaml)
}

fn from_files(path: &Path, options: &Import) -> Result<Result<Imported, Vec<Remark>>, Problem> {
    let module = if path.is_dir() { files_in(path, &[".tf"])? } else { Vec::new() };
    let is_module = !module.is_empty() && matches!(options.from, None | Some(Named::Terraform));
    let mut value_files = Vec::new();
    for names in AUTOMATIC_VALUES.iter().filter(|_| is_module) {
        let is_meant =
            |file: &PathBuf| names.iter().any(|it| it.starts_with('.') || file.ends_with(it));
        value_files.extend(files_in(path, names)?.into_iter().filter(is_meant));
    }
    if is_module {
        for file in files_in(path, &[".tf.json"])? {
            say(&format!(
                "note: left out {}: only Terraform's native syntax is read",
                file.display()
            ));
        }
    }
    value_files.extend_from_slice(&options.var_file);
    let mut variables: Vec<_> = read_all(&value_files)?.into_iter().map(Variables::File).collect();
    for assignment in &options.var {
        let (name, value) =
            assignment.split_once('=').ok_or(Problem::error("--var takes NAME=VALUE"))?;
        variables.push(Variables::One { name: name.into(), value: value.into() });
    }

    let sources = read_all(&if is_module { module } else { files(path)? })?;
    let folder = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
    let open = |name: &str| match folder.join(name) {
        file if file.is_file() => read_file(&file, MAX_SPEC_BYTES).map_err(|it| it.one_line()),
        file => Err(format!("there is no file {}", file.display())),
    };
    let format = options.from.map(format).or(is_module.then_some(Format::Terraform));
    let cluster = options.cluster.as_deref();
    Ok(drover_import::import(
        &sources,
        &Options { format, cluster, variables: &variables, open: Some(&open) },
    ))
}

fn format(named: Named) -> Format {
    match named {
        Named::Rke => Format::Rke,
        Named::Bmctl => Format::Bmctl,
        Named::Terraform => Format::Terraform,
        Named::Tfstate => Format::TerraformState,
        Named::Pulumi => Format::Pulumi,
        Named::Apiservice => Format::ApiService,
    }
}

async fn from_cluster(
    name: Option<String>,
    global: &Global,
) -> Outcome<Result<Imported, Vec<Remark>>> {
    let fleet = client::connect(global).await?.describe_nodes(v1::Query {}).await?.into_inner();
    fleet.warnings.iter().for_each(|warning| say(&format!("note: {warning}")));
    if !fleet.cluster.is_empty() {
        say(
            "note: a spec is in force; copy its `kubernetes`, `apiServices`, `rollout`, `match` and other keys that are no node's settings",
        );
    }
    let nodes = fleet.nodes.into_iter().map(live_node).collect::<Outcome<_>>()?;
    let name = match name.or(Some(fleet.cluster).filter(|it| !it.is_empty())) {
        Some(name) => name,
        // Only a name that no other cluster has keeps this spec from being applied there.
        None => {
            let name = format!(
                "cluster-{:.6}",
                Digest::of(client::credentials(global)?.ca.as_bytes()).to_string()
            );
            say(&format!(
                "note: the cluster has no name yet, so the spec calls it {name}; change that before the first apply"
            ));
            name
        }
    };
    Ok(drover_import::from_cluster(&name, nodes))
}

fn live_node(node: v1::NodeDescription) -> Outcome<LiveNode> {
    let confirmed = NodeConfig::from_json(&node.confirmed_config).map_err(|_| {
        Failure::Failed(format!(
            "{} has settings that are newer than this command; upgrade it",
            node.name
        ))
    })?;
    let mut roles = vec![Role::ControlPlane, Role::Etcd, Role::Worker];
    roles.retain(|role| node.roles.contains(&role.to_string()));
    let installation = node.installation.unwrap_or_default();
    Ok(LiveNode {
        name: node.name,
        pool: Some((node.pool, roles)).filter(|(name, _)| !name.is_empty()),
        runs_etcd: installation.runs_etcd,
        confirmed,
        edits: match &*installation.edits_error {
            "" => serde_json::from_str(&installation.edits).ok().map(Ok),
            why => Some(Err(one_line(why))),
        },
        other_edits: installation.other_edits.iter().map(|it| one_line(it)).collect(),
        flags: parse_argv(&installation.kubelet_arguments),
        labels: node.labels.into_iter().collect(),
        taints: node.taints.iter().filter_map(|it| it.parse().ok()).collect(),
    })
}
