//! containerd's service and its config, as containerd itself reads it.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use drover_proto::durable::{self, FileError, PRIVATE};
use drover_spec::Digest;
use drover_spec::host::{CONTAINERD_CONFIG, REGISTRIES};
use drover_spec::kubelet::parse_argv;
use tokio::process::Command;
use toml::{Table, Value};

use crate::sys::error::HostError;
use crate::sys::names::{CONTAINERD, PROXY_ENVIRONMENT};
use crate::sys::preview::Preview;
use crate::sys::systemd::{self, Systemd, Unit};
use crate::sys::{program, reading};

const SCRATCH: &str = "/run/drover";
const MOST_FILES: usize = 256;
/// Go reads the system's CAs once.
const TRUST: [&str; 2] = ["/etc/ssl/certs", "/etc/pki/tls/certs"];

/// The last answer, since every repair asks and the files seldom change.
static LAST: Mutex<Option<(Digest, Settings)>> = Mutex::new(None);
/// containerd may be running with a candidate's files.
pub const CONTAINERD_ON_TRIAL: &str = "/run/drover/containerd-on-trial";

pub struct Containerd {
    pub unit: Unit,
    program: PathBuf,
    config: PathBuf,
}

/// Every value by its keys, defaults and imports included.
#[derive(Clone, Debug, Default)]
pub struct Settings(pub BTreeMap<Vec<String>, Value>);

impl Containerd {
    pub async fn find(systemd: &Systemd) -> Result<Option<Containerd>, HostError> {
        let Some(unit) = systemd.unit(CONTAINERD).await? else { return Ok(None) };
        let Some((program, words)) = unit.command.split_first() else { return Ok(None) };
        let words: Vec<_> = words
            .iter()
            .map(|it| if it == "-c" { "--config".into() } else { it.clone() })
            .collect();
        let config = parse_argv(&words).remove("config").and_then(|mut it| it.pop());
        // A wrapper could not be asked about a config.
        let is_direct = Path::new(program).ends_with("containerd");
        let program = if is_direct { program } else { "containerd" }.into();
        Ok(Some(Containerd {
            program,
            config: config.unwrap_or(CONTAINERD_CONFIG.into()).into(),
            unit,
        }))
    }

    /// Whether it reads this file only as it starts.
    pub fn reads_at_start(&self, path: &Path) -> bool {
        let is_named = |(file, table): &(PathBuf, Table)| {
            let mut named = Settings::of(table)
                .0
                .into_iter()
                .filter(|(keys, _)| keys.last().is_some_and(|it| it == "base_runtime_spec"));
            path == file
                || imports(file, table).any(|pattern| pattern.matches_path(path))
                || named.any(|(_, value)| value.as_str().is_some_and(|it| path == Path::new(it)))
        };
        path == self.config
            || path == Path::new(PROXY_ENVIRONMENT)
            || systemd::shapes(CONTAINERD, path)
            || self.unit.environment_files.iter().any(|it| it == path)
            || TRUST.iter().any(|it| path.starts_with(it))
            || self
                .files(&Preview::default(), |_, _| Ok(Table::new()))
                .unwrap_or_default()
                .iter()
                .any(is_named)
    }

    /// The config and all that it imports, in the order that they apply.
    fn files(
        &self,
        preview: &Preview,
        unreadable: impl Fn(&Path, toml::de::Error) -> Result<Table, HostError>,
    ) -> Result<Vec<(PathBuf, Table)>, HostError> {
        let mut files = Vec::<(PathBuf, Table)>::new();
        let mut pending = VecDeque::from([self.config.clone()]);
        while let Some(path) = pending.pop_front().filter(|_| files.len() < MOST_FILES) {
            if files.iter().any(|(known, _)| *known == path) {
                continue;
            }
            let text = match preview.read(&path)? {
                None if path != self.config => {
                    return Err(HostError::Refused(format!(
                        "containerd imports {}, which does not exist",
                        path.display()
                    )));
                }
                text => text.unwrap_or_default(),
            };
            let table = text.parse().or_else(|error| unreadable(&path, error))?;
            for pattern in imports(&path, &table) {
                match pattern.as_str().contains('*') {
                    true => pending.extend(preview.matching(&pattern)),
                    false => pending.push_back(pattern.as_str().into()),
                }
            }
            files.push((path, table));
        }
        Ok(files)
    }

    /// Names a later import that gives a key of this file another value.
    pub fn overrider(&self, path: &Path, preview: &Preview) -> Option<String> {
        let files = self.files(preview, |_, _| Ok(Table::new())).ok()?;
        let mut rest = files.iter().skip_while(|(it, _)| it != path);
        let ours = Settings::of(&rest.next()?.1).0;
        rest.find_map(|(later, table)| {
            // Lists are joined, and each file has its own version.
            let replaces = |(keys, value): &(Vec<String>, Value)| {
                !value.is_array()
                    && keys[..] != ["version"]
                    && ours.get(keys).is_some_and(|it| it != value)
            };
            let (keys, _) = Settings::of(table).0.into_iter().find(replaces)?;
            Some(format!(
                "its {} is overridden by {}; take it out of one of them",
                keys.join("."),
                later.display()
            ))
        })
    }

    /// From the environment of its process, without the login.
    pub fn running_proxy(&self) -> Option<String> {
        let environment = reading::value(format!("/proc/{}/environ", self.unit.main_pid));
        let variable = |name| {
            environment.split('\0').find_map(|it| it.strip_prefix(name)).filter(|it| !it.is_empty())
        };
        let url = variable("HTTPS_PROXY=").or_else(|| variable("https_proxy="))?;
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        Some(format!("{scheme}://{}", rest.rsplit('@').next()?))
    }

    pub async fn settings(&self) -> Result<Settings, HostError> {
        self.settings_with(&Preview::default()).await
    }

    /// containerd is asked about copies of the files, as they would be.
    pub async fn settings_with(&self, preview: &Preview) -> Result<Settings, HostError> {
        // The error's own text quotes the line, which may hold a password.
        let files = self.files(preview, |path, error| {
            let why = error.message();
            Err(HostError::Refused(format!(
                "containerd could not start: {} is not valid TOML ({why})",
                path.display()
            )))
        })?;
        let question =
            Digest::of(format!("{files:?} {}", program::build_of(&self.program)).as_bytes());
        let last = || LAST.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, settings)) = last().as_ref().filter(|(asked, _)| *asked == question) {
            return Ok(settings.clone());
        }
        let scratch =
            tempfile::tempdir_in(SCRATCH).map_err(FileError::on("write in", Path::new(SCRATCH)))?;
        let copies: Vec<_> =
            (0..files.len()).map(|it| format!("{}/{it}.toml", scratch.path().display())).collect();
        for (index, (_, mut table)) in files.into_iter().enumerate() {
            table.insert(
                "imports".into(),
                if index == 0 { &copies[1..] } else { &[] }.to_vec().into(),
            );
            durable::write(Path::new(&copies[index]), table.to_string().as_bytes(), PRIVATE)?;
        }
        let mut dump = Command::new(&self.program);
        let output = program::output(dump.args(["--config", &copies[0], "config", "dump"])).await?;
        let table = String::from_utf8_lossy(&output.stdout)
            .parse()
            .ok()
            .filter(|_| output.status.success());
        let table = table.ok_or_else(|| {
            let said = String::from_utf8_lossy(&output.stderr);
            HostError::Refused(format!(
                "containerd refuses its config: {}",
                said.trim().lines().last().unwrap_or_default()
            ))
        })?;
        let mut settings = Settings::of(&table);
        settings.0.remove(&vec!["imports".to_owned()]);
        *last() = Some((question, settings.clone()));
        Ok(settings)
    }
}

fn imports<'a>(file: &'a Path, table: &'a Table) -> impl Iterator<Item = glob::Pattern> + 'a {
    let written = table.get("imports").and_then(Value::as_array).into_iter().flatten();
    written.filter_map(move |it| {
        let path: PathBuf = file.parent()?.join(it.as_str()?).components().collect();
        glob::Pattern::new(path.to_str()?).ok()
    })
}

impl Settings {
    pub fn of(table: &Table) -> Settings {
        let mut values = BTreeMap::new();
        let mut pending = vec![(Vec::new(), table)];
        while let Some((parent, table)) = pending.pop() {
            for (key, value) in table {
                let keys = [&parent[..], std::slice::from_ref(key)].concat();
                match value {
                    Value::Table(inner) => pending.push((keys, inner)),
                    _ => drop(values.insert(keys, value.clone())),
                }
            }
        }
        Settings(values)
    }

    /// Of the CRI plug-in, whose name differs between versions 1 and 2.
    pub fn cri(&self, last_keys: &[&str]) -> Option<&Value> {
        let is_it = |keys: &[String]| {
            keys.get(1).is_some_and(|plugin| plugin.contains(".cri"))
                && keys.iter().rev().zip(last_keys.iter().rev()).all(|(a, b)| a == b)
        };
        self.0.iter().find(|(keys, _)| is_it(keys)).map(|(_, value)| value)
    }

    pub fn sandbox_image(&self) -> Option<String> {
        let image = self.cri(&["pinned_images", "sandbox"]).or(self.cri(&["sandbox_image"]));
        image?.as_str().map(Into::into)
    }

    pub fn default_runtime(&self) -> &str {
        self.cri(&["default_runtime_name"]).and_then(Value::as_str).unwrap_or("runc")
    }

    pub fn cgroup_driver(&self) -> &'static str {
        self.cgroup_driver_of(self.default_runtime())
    }

    fn cgroup_driver_of(&self, runtime: &str) -> &'static str {
        let by_systemd = self.cri(&["runtimes", runtime, "options", "SystemdCgroup"]);
        if by_systemd.and_then(Value::as_bool) == Some(true) { "systemd" } else { "cgroupfs" }
    }

    /// What containerd tells the kubelet to use. It asks the default runtime and then the others by name, and takes the
    /// first that is runc's shim and has options. With none, it says systemd on a machine that runs it.
    pub fn reported_cgroup_driver(&self) -> &'static str {
        let names = self.0.keys().filter_map(|keys| match &keys[..] {
            [.., table, name, last] if table == "runtimes" && last == "runtime_type" => {
                Some(&**name)
            }
            _ => None,
        });
        let is_asked = |name: &&str| {
            let shim = self.cri(&["runtimes", name, "runtime_type"]).and_then(Value::as_str);
            let is_its_option =
                |keys: &Vec<String>| keys.windows(3).any(|it| it == ["runtimes", name, "options"]);
            shim == Some("io.containerd.runc.v2") && self.0.keys().any(is_its_option)
        };
        let asked = [self.default_runtime()].into_iter().chain(names).find(is_asked);
        asked.map_or("systemd", |name| self.cgroup_driver_of(name))
    }

    /// Version 2 pulls through its transfer service, which takes a list of folders for one name.
    pub fn reads_registries(&self) -> bool {
        let folders =
            self.cri(&["registry", "config_path"]).and_then(Value::as_str).unwrap_or_default();
        let is_ours = |folder: &str| Path::new(folder) == Path::new(REGISTRIES);
        let splits = self.cri(&["use_local_image_pull"]).and_then(Value::as_bool) != Some(false);
        is_ours(folders) || (splits && folders.split(':').any(is_ours))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reported_driver_is_that_of_the_first_runc_with_options() {
        let reported = |default: &str, runtimes: &str| {
            let text = format!(
                "[plugins.'a.cri'.containerd]\ndefault_runtime_name = '{default}'\nruntimes = {{{runtimes}}}"
            );
            Settings::of(&text.parse().unwrap()).reported_cgroup_driver()
        };
        let runtime = |name: &str, shim: &str, options: &str| {
            format!("{name} = {{runtime_type = 'io.containerd.{shim}'{options}}}")
        };
        let [on, off] = [true, false].map(|it| format!(", options.SystemdCgroup = {it}"));
        let runc = runtime("runc", "runc.v2", &off);
        assert_eq!(reported("runc", &runc), "cgroupfs");
        assert_eq!(reported("runc", &runtime("runc", "kata.v2", &off)), "systemd");
        assert_eq!(reported("runc", &runtime("runc", "runc.v2", "")), "systemd");
        assert_eq!(reported("a", &format!("{runc}, {}", runtime("a", "runc.v2", ""))), "cgroupfs");
        let three =
            format!("{runc}, {}, {}", runtime("a", "runc.v2", &on), runtime("kata", "kata.v2", ""));
        assert_eq!((reported("runc", &three), reported("kata", &three)), ("cgroupfs", "systemd"));
    }

    #[test]
    fn the_folder_of_registries_counts_only_where_pulls_look_at_it() {
        let reads = |plugin: &str, extra: &str, path: &str| {
            let text = format!(
                "[plugins.'io.containerd.{plugin}']\n{extra}\nregistry.config_path = '{path}'"
            );
            Settings::of(&text.parse().unwrap()).reads_registries()
        };
        let (list, transfer) =
            ("/etc/containerd/certs.d:/etc/docker/certs.d", "use_local_image_pull = false");
        assert!(
            reads("grpc.v1.cri", "", list)
                && reads("cri.v1.images", transfer, "/etc/containerd/certs.d/")
        );
        assert!(!reads("cri.v1.images", transfer, list) && !reads("cri.v1.images", transfer, ""));
        assert!(!reads("transfer.v1.local", "", REGISTRIES));
    }
}
