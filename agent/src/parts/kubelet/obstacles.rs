//! What on this machine would stop a kubelet with some settings at its start.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::path::Path;

use drover_spec::NodeConfig;
use drover_spec::kubelet::{KERNEL_DEFAULTS, lookup};
use serde_json::Value;

use crate::sys::kubelet::install::{Config, Install};
use crate::sys::preview::Preview;
use crate::sys::reading::{knob, value};

/// Fields that name a file which the kubelet reads but does not make.
pub const FILE_FIELDS: [&str; 4] =
    ["tlsCertFile", "tlsPrivateKeyFile", "authentication.x509.clientCAFile", "resolvConf"];
pub const FILE_FLAGS: [&str; 4] = [
    "config",
    "config-dir",
    "image-credential-provider-config",
    "image-credential-provider-bin-dir",
];
const PORTS: [(&str, &str, u64); 3] = [
    ("port", "address", 10250),
    ("readOnlyPort", "address", 0),
    ("healthzPort", "healthzBindAddress", 10248),
];
const STATE_FILES: [&str; 3] =
    ["cpu_manager_state", "memory_manager_state", "allocated_pods_state"];

/// Each with the setting that names it.
pub fn named_files<'a>(
    install: &'a Install,
    config: &'a NodeConfig,
    fields: &'a Config,
) -> Vec<(String, &'a Path)> {
    let of_fields = FILE_FIELDS
        .iter()
        .filter_map(|field| Some(((*field).to_owned(), lookup(fields, field)?.as_str()?)));
    let of_flags = FILE_FLAGS.iter().filter_map(|flag| {
        let ours = config.kubelet.args.get(*flag).and_then(|it| it.last()).map(String::as_str);
        Some((format!("--{flag}"), ours.or(install.flag(flag))?))
    });
    of_fields
        .chain(of_flags)
        .filter(|(_, path)| !path.is_empty())
        .map(|(name, path)| (name, Path::new(path)))
        .collect()
}

pub fn find(
    install: &Install,
    config: &NodeConfig,
    fields: &Config,
    preview: &Preview,
) -> Vec<String> {
    // What lies on a mount of the same change cannot be seen yet; the trial will tell.
    let is_missing = |path: &Path| {
        !preview.exists(path) && !config.mounts.iter().any(|it| path.starts_with(&it.path))
    };
    let missing =
        named_files(install, config, fields).into_iter().filter(|(_, path)| is_missing(path));
    let mut found: Vec<_> = missing
        .map(|(setting, path)| {
            format!("{setting} names {}, which does not exist on this node", path.display())
        })
        .collect();
    if fields.get("failSwapOn") != Some(&Value::Bool(false))
        && value("/proc/swaps").lines().count() > 1
    {
        found.push("swap is on, and failSwapOn is not false".into());
    }
    if fields.get("protectKernelDefaults") == Some(&Value::Bool(true)) {
        for (name, needed) in KERNEL_DEFAULTS {
            let has =
                config.sysctls().get(name).map_or_else(|| value(knob(name)), |it| (*it).into());
            found.extend((has != needed).then(|| {
                format!("protectKernelDefaults needs the sysctl {name} at {needed}, not at {has}")
            }));
        }
    }
    for path in STATE_FILES.map(|name| install.root_dir().join(name)) {
        let is_damaged = path.exists() && serde_json::from_str::<Value>(&value(&path)).is_err();
        found.extend(
            is_damaged
                .then(|| format!("{} is damaged; drain the node and delete it", path.display())),
        );
    }
    found
}

/// The proof's pod asks the cluster's DNS, which goes by this file only when it is next started.
pub fn lost_resolver(before: &Config, after: &Config, preview: &Preview) -> Option<String> {
    let has_servers = |fields: &Config, preview: &Preview| {
        let path = fields.get("resolvConf").and_then(Value::as_str).unwrap_or("/etc/resolv.conf");
        let (config, _) = resolv_conf::Config::parse_with_errors(
            preview.read(path.as_ref()).ok()?.unwrap_or_default().as_bytes(),
        );
        Some(config.nameservers.iter().any(|it| !IpAddr::from(it).is_loopback()))
    };
    (has_servers(before, &Preview::default())? && !has_servers(after, preview)?).then(|| {
        "resolvConf would name no server that a pod can reach, so the cluster's DNS could not forward; use a file with \
         real servers, such as /run/systemd/resolve/resolv.conf"
            .into()
    })
}

fn ports(fields: &Config) -> impl Iterator<Item = (&'static str, IpAddr, u16)> {
    PORTS.iter().filter_map(|(field, address, default)| {
        let port = fields.get(*field).and_then(Value::as_u64).unwrap_or(*default);
        let usual =
            if *field == "healthzPort" { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
        let address = fields.get(*address).and_then(|it| it.as_str()?.parse().ok());
        Some((
            *field,
            address.unwrap_or(usual.into()),
            u16::try_from(port).ok().filter(|it| *it > 0)?,
        ))
    })
}

/// Of its two servers, the one that comes second dies of a taken port only sometimes.
pub fn taken_ports(before: &Config, after: &Config) -> Vec<String> {
    let problem = |(index, (field, address, port)): (usize, (&str, IpAddr, u16))| {
        if let Some((other, ..)) = ports(after).take(index).find(|it| it.2 == port) {
            return Some(format!(
                "{other} and {field} are both {port}; give each a port of its own"
            ));
        }
        // The kubelet lives on without this one, and the trial would only wait.
        if field == "healthzPort"
            && TcpListener::bind((address, 0))
                .is_err_and(|it| it.kind() == ErrorKind::AddrNotAvailable)
        {
            return Some(format!("healthzBindAddress {address} is not an address of this node"));
        }
        let is_new = !ports(before).any(|it| it.2 == port);
        let error = is_new.then(|| TcpListener::bind((address, port)).err())??;
        (error.kind() == ErrorKind::AddrInUse).then(|| {
            format!("{field} {port} is taken by another program on this node; choose another")
        })
    };
    ports(after).enumerate().filter_map(problem).collect()
}
