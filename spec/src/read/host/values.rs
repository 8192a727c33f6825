//! The single values of `host`. Each ends up in a file with a syntax of its own, so each is narrow.

use crate::mount::{clean_path, is_within};
use crate::quantity;
use crate::text::is_control;
use crate::value::{ValueError, has_host_and_port, invalid};

pub type Parse = fn(&str) -> Result<String, ValueError>;

/// A wrong line in these locks people out, breaks the boot, or fights with the rest of Drover.
const NOT_FILES: &[&str] = &[
    "/dev",
    "/proc",
    "/run",
    "/sys",
    "/etc/drover",
    "/etc/fstab",
    "/etc/group",
    "/etc/kubernetes/kubelet.conf",
    "/etc/kubernetes/pki",
    "/etc/passwd",
    "/etc/shadow",
    "/etc/systemd/system/kubelet.service.d",
    "/var/lib/drover-agent",
    "/var/lib/kubelet/config.json",
    "/var/lib/kubelet/config.yaml",
    "/var/lib/kubelet/pki",
];

/// Letters, digits and `others`, starting with a letter or a digit.
fn word(text: &str, others: &str, what: &'static str, help: &str) -> Result<String, ValueError> {
    let fits = text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c));
    if fits { Ok(text.to_owned()) } else { Err(invalid(text, what, help)) }
}

/// As `sysctl` does, it takes slashes for dots too.
pub fn sysctl_name(text: &str) -> Result<String, ValueError> {
    let (what, help) = ("the name of a sysctl", "write one such as net.core.somaxconn");
    let name = word(text, "_-./", what, help)?;
    if name.len() > 200 || name.split(['.', '/']).any(str::is_empty) || !name.contains(['.', '/']) {
        return Err(invalid(text, what, help));
    }
    Ok(crate::host::dotted(&name))
}

/// The kernel takes `-` and `_` for the same.
pub fn module(text: &str) -> Result<String, ValueError> {
    Ok(word(text, "_-", "the name of a module", "write one such as br_netfilter")?
        .replace('-', "_"))
}

pub fn kernel_arg(text: &str) -> Result<String, ValueError> {
    let help = "write `name` or `name=value`, with no quotes, `$` or `;`";
    if matches!(text.split('=').next(), Some("root" | "init" | "rdinit")) {
        return Err(invalid(
            text,
            "a safe kernel argument",
            "leave how the machine boots to its installer",
        ));
    }
    word(text, "_-.,:=/@+", "a kernel argument", help)
}

pub fn user(text: &str) -> Result<String, ValueError> {
    word(text, "_-.", "a user's name", "write one such as root")
}

pub fn registry(text: &str) -> Result<String, ValueError> {
    let help =
        "write a host as it stands in image names, such as docker.io or registry.example.com:5000";
    Ok(word(text, "_-.:", "a registry", help)?.to_ascii_lowercase())
}

pub fn preflight_check(text: &str) -> Result<String, ValueError> {
    word(text, "_-.", "the name of one of kubeadm's checks", "write one such as Swap")
}

pub fn no_proxy(text: &str) -> Result<String, ValueError> {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:/*[]".contains(c)) {
        return Ok(text.to_owned());
    }
    Err(invalid(
        text,
        "a host, a domain or a network",
        "write one such as .example.com or 10.0.0.0/8",
    ))
}

/// One line of `authorized_keys`, options and comment included.
pub fn public_key(text: &str) -> Option<String> {
    let line = text.trim();
    let words: Vec<_> = line.split(' ').filter(|word| !word.is_empty()).collect();
    let is_key = |pair: &[&str]| match pair {
        [kind, data] => {
            ["ssh-", "ecdsa-", "sk-"].iter().any(|start| kind.starts_with(start))
                && data.starts_with("AAAA")
                && data.chars().all(|c| c.is_ascii_alphanumeric() || "+/=".contains(c))
        }
        _ => false,
    };
    (!line.contains(is_control) && !line.starts_with('#') && words.windows(2).any(is_key))
        .then(|| line.to_owned())
}

pub fn has_login(text: &str) -> bool {
    let rest = text.split_once("://").map_or(text, |(_, rest)| rest);
    let authority = rest.split('/').next().unwrap_or_default();
    // A slash in the password leaves `user:pass` where the host and the port belong.
    authority.contains('@')
        || (rest.contains('@') && !authority.parse().is_ok_and(|it| has_host_and_port(&it)))
}

pub fn url(text: &str) -> Result<String, ValueError> {
    let uri = text.parse::<http::Uri>().ok();
    let uri = uri.filter(|uri| uri.authority().is_some_and(has_host_and_port));
    let is_web = uri.is_some_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    if is_web && text.is_ascii() && !text.contains(['"', '\\', '\'']) {
        return Ok(text.to_owned());
    }
    Err(invalid(text, "a URL", "start it with http:// or https://"))
}

pub fn file_path(text: &str) -> Result<String, String> {
    let path = clean_path(text).map_err(|error| error.to_string())?;
    let is_keys = path.ends_with("/.ssh/authorized_keys");
    match NOT_FILES.iter().find(|it| is_within(&path, it) || is_within(it, &path)) {
        Some(taken) => Err(format!("Drover writes no file at or in {taken}; choose another path")),
        None if is_keys => Err("that would replace other people's keys; use `sshKeys`".into()),
        None => Ok(path),
    }
}

/// Always octal, however it is written.
pub fn mode(text: &str) -> Result<u32, ValueError> {
    let digits = text.strip_prefix("0o").unwrap_or(text);
    let mode =
        u32::from_str_radix(digits, 8).ok().filter(|mode| digits.len() >= 3 && *mode <= 0o777);
    mode.ok_or_else(|| invalid(text, "a file's mode", "write one such as 0644"))
}

pub fn size(text: &str) -> Result<u64, ValueError> {
    match quantity::parse_bytes(text)? {
        0..1_000_000 => Err(invalid(text, "a size", "write one with its unit, such as 8Gi")),
        bytes => Ok(bytes),
    }
}
