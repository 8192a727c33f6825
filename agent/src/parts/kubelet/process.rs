//! The running kubelet process: what it was started with, whether it answers, and why it died.

use std::collections::BTreeMap;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use drover_spec::KubeletSettings;
use drover_spec::kubelet::parse_argv;
use serde_json::Value;

use super::files;
use crate::sys::http;
use crate::sys::kubelet::install::{Config, is_kubelet};
use crate::sys::systemd::{Unit, syntax};

const HEALTHZ_PORT: u16 = 10248;
const HEALTHZ_TIMEOUT: Duration = Duration::from_secs(1);

pub fn is_running(unit: &Unit) -> bool {
    matches!(unit.active_state.as_str(), "active" | "reloading") && unit.main_pid != 0
}

/// The packaged unit never settles in `failed`: it waits in `auto-restart` and tries again.
pub fn has_crashed(unit: &Unit) -> bool {
    unit.active_state == "failed" || unit.sub_state.starts_with("auto-restart")
}

pub fn is_alive(pid: u32) -> bool {
    Path::new(&format!("/proc/{pid}/exe")).read_link().is_ok()
}

/// systemd calls a unit active until it has seen its process end, which may be well after the agent has.
/// Of a kubelet that is not started `directly`, no more can be known than that it lives.
pub fn is_known_to_run(unit: &Unit, settings: &KubeletSettings, directly: bool) -> bool {
    is_running(unit)
        && match Started::of(unit.main_pid) {
            Some(started) => started.has(settings),
            None => !directly && is_alive(unit.main_pid),
        }
}

/// What a running kubelet was started with.
pub struct Started {
    command: Vec<String>,
    /// The end of `command` that came from Drover.
    ours: Vec<String>,
    settings_id: String,
}

impl Started {
    /// `None` while that cannot be told, as between systemd's fork and its exec.
    pub fn of(pid: u32) -> Option<Started> {
        let entries = |name| -> Option<Vec<String>> {
            let bytes =
                fs::read(format!("/proc/{pid}/{name}")).ok().filter(|bytes| !bytes.is_empty())?;
            Some(
                String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect(),
            )
        };
        let command = entries("cmdline")
            .filter(|words| words.first().is_some_and(|word| is_kubelet(Path::new(word))))?;
        let environment = entries("environ")?;
        let variable = |name: &str| {
            environment
                .iter()
                .find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
                .unwrap_or_default()
        };
        let ours = syntax::split_words(variable(files::ARGUMENTS));
        Some(match command.ends_with(&ours) {
            true => Started { command, ours, settings_id: variable(files::SETTINGS).into() },
            false => Started { command, ours: Vec::new(), settings_id: String::new() },
        })
    }

    pub fn flags(&self) -> BTreeMap<String, Vec<String>> {
        parse_argv(&self.command)
    }

    /// A flag that it got from the installer, with the same values, is as good as one from Drover.
    pub fn has(&self, settings: &KubeletSettings) -> bool {
        let all = parse_argv(&self.command);
        let ours = parse_argv(&self.ours);
        let mut rest = settings.clone();
        rest.args.retain(|flag, values| ours.contains_key(flag) || all.get(flag) != Some(values));
        self.settings_id == files::settings_id(&rest)
    }
}

/// True also where the installer has switched the endpoint off.
pub async fn answers_healthz(fields: &Config) -> bool {
    let port =
        fields.get("healthzPort").and_then(Value::as_u64).and_then(|port| u16::try_from(port).ok());
    if port == Some(0) {
        return true;
    }
    let bound = fields
        .get("healthzBindAddress")
        .and_then(Value::as_str)
        .and_then(|text| text.parse::<IpAddr>().ok());
    let address =
        bound.filter(|address| !address.is_unspecified()).unwrap_or(Ipv4Addr::LOCALHOST.into());
    let url = format!("http://{}/healthz", SocketAddr::new(address, port.unwrap_or(HEALTHZ_PORT)));
    http::is_healthy(&url, HEALTHZ_TIMEOUT).await
}

/// The line of a kubelet's output that says why it ended. A healthy start logs errors too, and more
/// may follow the fatal one, so lines known to be fatal come first.
pub fn error_line(log: &str) -> Option<String> {
    const FATAL: [&str; 6] = [
        "command failed",
        "Failed to start ",
        "Failed to listen and serve",
        "Failed to initialize",
        "panic: ",
        "Error: ",
    ];
    let lines = || log.lines().rev().map(without_header);
    let is_fatal = |&(level, text): &(char, &str)| {
        level == 'F'
            || (level != 'I'
                && FATAL.iter().any(|start| text.trim_start_matches('"').starts_with(start)))
    };
    let found = lines().find(is_fatal).or_else(|| lines().find(|(level, _)| *level == 'E'));
    found
        .or_else(|| lines().find(|(level, text)| *level == ' ' && !text.is_empty()))
        .map(|(_, text)| text.to_owned())
}

/// Splits `E1225 13:04:05.123456 1234 run.go:72] text` into its level and its text.
fn without_header(line: &str) -> (char, &str) {
    match (line.as_bytes(), line.split_once("] ")) {
        ([level @ (b'I' | b'W' | b'E' | b'F'), b'0'..=b'1', b'0'..=b'9', ..], Some((_, text))) => {
            ((*level).into(), text.trim())
        }
        _ => (' ', line.trim()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_flag_with_the_installers_own_value_needs_no_restart() {
        let words = |text: &str| text.split_whitespace().map(str::to_owned).collect::<Vec<_>>();
        let settings =
            |text| KubeletSettings { args: parse_argv(&words(text)), ..Default::default() };
        let started = Started {
            command: words("kubelet --max-pods 90 --v=2 --v=4"),
            ours: words("--v=4"),
            settings_id: files::settings_id(&settings("--v=4")),
        };
        for (wanted, has) in [
            ("--v=4", true),
            ("--v=4 --max-pods=90", true),
            ("--v=4 --max-pods=91", false),
            ("--v=2 --max-pods=90", false),
            ("--max-pods=90", false),
        ] {
            assert_eq!(started.has(&settings(wanted)), has, "{wanted}");
        }
    }

    #[test]
    fn a_kubelet_that_has_died_does_not_run_whatever_systemd_says() {
        use std::os::unix::process::CommandExt;
        use std::process::{Command, Stdio};

        let mut child = Command::new("sh").arg0("kubelet").stdin(Stdio::piped()).spawn().unwrap();
        let unit = Unit { active_state: "active".into(), main_pid: child.id(), ..Unit::default() };
        let runs = |directly| is_known_to_run(&unit, &KubeletSettings::default(), directly);
        while Started::of(unit.main_pid).is_none() {
            std::thread::yield_now();
        }
        assert!(runs(true) && runs(false));
        child.kill().unwrap();
        while is_alive(unit.main_pid) {
            std::thread::yield_now();
        }
        assert!(!runs(true) && !runs(false));
        child.wait().unwrap();
    }

    #[test]
    fn the_fatal_line_is_picked_from_among_harmless_errors() {
        let log = "E0102 03:04:05.000006 7 kubelet.go:1] \"Image garbage collection failed once\"\n\
                   E0102 03:04:05.000007 7 server.go:2] \"Failed to listen and serve\" err=\"address in use\"\n\
                   E0102 03:04:05.000008 7 kubelet.go:3] \"Skipping pod synchronization\"\n\
                   I0102 03:04:05.000009 7 kubelet.go:4] \"Failed to start nothing\"\n";
        assert_eq!(
            error_line(log).unwrap(),
            "\"Failed to listen and serve\" err=\"address in use\""
        );
        assert_eq!(error_line("I0102 03:04:05.000009 7 a.go:4] fine\n"), None);
        assert_eq!(error_line("exec format error\n").unwrap(), "exec format error");
    }
}
