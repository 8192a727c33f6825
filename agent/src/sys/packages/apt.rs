//! apt and dpkg.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use drover_proto::durable;
use tokio::process::Command;

use super::manager::{Installed, Manager, Request, Step, ask, command, run};
use crate::sys::error::HostError;
use crate::sys::program;
use crate::sys::tools::Tools;

const LISTS: &str = "/var/lib/apt/lists";
/// Files in `/etc` that someone has edited are never replaced.
const OPTIONS: [&str; 3] =
    ["DPkg::Lock::Timeout=600", "Dpkg::Options::=--force-confold", "APT::Cmd::Pattern-Only=true"];
/// apt would otherwise download a package again although it is given the file.
const WITHOUT_SOURCES: [&str; 4] = [
    "Dir::Etc::SourceList=/dev/null",
    "Dir::Etc::SourceParts=/dev/null",
    "Dir::Cache::pkgcache=",
    "Dir::Cache::srcpkgcache=",
];

pub struct Apt {
    tools: Tools,
    architecture: String,
}

impl Apt {
    pub async fn new(tools: Tools) -> Result<Apt, HostError> {
        let architecture =
            program::stdout(Command::new("dpkg").arg("--print-architecture")).await?;
        Ok(Apt { tools, architecture: architecture.trim().into() })
    }

    fn get(&self, arguments: &[&str]) -> Command {
        let mut apt = command(&self.tools, "apt-get");
        apt.args(["--yes", "--quiet"])
            .args(OPTIONS.iter().flat_map(|it| ["-o", it]))
            .args(arguments);
        apt
    }

    fn install(&self, request: &Request) -> Command {
        let mut apt = self.get(&["install", "--no-install-recommends", "--allow-downgrades"]);
        if request.named.is_empty() {
            apt.args(WITHOUT_SOURCES.iter().flat_map(|it| ["-o", it]));
        }
        let named = request.named.iter().map(|(name, version)| match version {
            Some(version) => format!("{name}={version}"),
            None => name.clone(),
        });
        apt.args(named).args(&request.files);
        apt.args(request.removals.iter().map(|(name, _)| format!("{name}-")));
        apt
    }

    /// As apt calls it.
    fn name(&self, package: &str, architecture: &str) -> String {
        match architecture == "all" || architecture == self.architecture {
            true => package.into(),
            false => format!("{package}:{architecture}"),
        }
    }

    async fn ask(&self, program: &str, arguments: &[&str]) -> Result<String, HostError> {
        ask(&self.tools, command(&self.tools, program).args(arguments)).await
    }
}

#[async_trait]
impl Manager for Apt {
    async fn installed(&self) -> Result<Installed, HostError> {
        let format = "--showformat=${Package} ${Architecture} ${db:Status-Status} ${Version}\\n";
        let mut all = Installed::default();
        for line in self.ask("dpkg-query", &["--show", format]).await?.lines() {
            if let [package, architecture, state, version] = Vec::from_iter(line.split(' '))[..]
                && !["not-installed", "config-files"].contains(&state)
            {
                let whole =
                    [(version.into(), state == "installed" || state.starts_with("triggers"))];
                all.0.insert(self.name(package, architecture), whole.into());
            }
        }
        Ok(all)
    }

    async fn refresh(&self) -> Result<(), HostError> {
        // It would otherwise take a repository that does not answer for one with no news.
        run(&self.tools, &self.get(&["update", "-o", "APT::Update::Error-Mode=any"])).await
    }

    async fn upgrades(&self, only_security: bool) -> Result<Vec<Step>, HostError> {
        let mut apt = self.get(&["--simulate", "dist-upgrade", "--no-install-recommends"]);
        let mut steps = steps_in(&ask(&self.tools, &mut apt).await?);
        steps.retain(|it| it.is_security || !only_security);
        Ok(steps)
    }

    async fn available(&self, names: &[&str]) -> Result<BTreeSet<(String, String)>, HostError> {
        let listing = self.ask("apt-cache", &[&["madison"], names].concat()).await?;
        let entry = |line: &str| {
            let mut fields = line.strip_suffix(" Packages")?.split('|').map(str::trim);
            Some((fields.next()?.into(), fields.next()?.into()))
        };
        Ok(listing.lines().filter_map(entry).collect())
    }

    async fn simulate(&self, request: &Request) -> Result<Vec<Step>, HostError> {
        let mut steps = steps_in(&ask(&self.tools, self.install(request).arg("--simulate")).await?);
        if request.named.is_empty() && request.removals.is_empty() {
            return Ok(steps);
        }
        let automatic = self.ask("apt-mark", &["showauto"]).await?;
        let automatic = BTreeSet::from_iter(automatic.lines());
        for step in &mut steps {
            let is_needed = step.old.is_none() && !request.named.contains_key(&step.name);
            step.is_automatic = is_needed || automatic.contains(&*step.name);
            if let Some((old, new)) = step.old.as_ref().zip(step.new.as_ref()) {
                let mut dpkg = Command::new("dpkg");
                let compared = program::output(dpkg.args(["--compare-versions", new, "lt", old]));
                step.is_downgrade = compared.await?.status.success();
            }
        }
        Ok(steps)
    }

    async fn download(
        &self,
        all: &[(&str, &str)],
        _: bool,
        folder: &Path,
    ) -> Result<(), HostError> {
        let mut apt = self.get(&["download"]);
        apt.args(all.iter().map(|(name, version)| format!("{name}={version}"))).current_dir(folder);
        ask(&self.tools, &mut apt).await.map(drop)
    }

    async fn identify(&self, file: &Path) -> Result<(String, String), HostError> {
        let format = "--showformat=${Package} ${Architecture} ${Version}";
        let said = self.ask("dpkg-deb", &["--show", format, &file.to_string_lossy()]).await?;
        let mut words = said.split(' ');
        let [package, architecture, version] = [(); 3].map(|()| words.next().unwrap_or_default());
        Ok((self.name(package, architecture), version.into()))
    }

    async fn contents(&self, file: &Path) -> Result<(Vec<String>, String), HostError> {
        let file = &*file.to_string_lossy();
        let listing = self.ask("dpkg-deb", &["--contents", file]).await?;
        let path = |line: &str| Some(line.split_once(" .")?.1.split(" -> ").next()?.into());
        // It fails for a package that has none.
        let script = self.ask("dpkg-deb", &["--info", file, "postinst"]).await.unwrap_or_default();
        Ok((listing.lines().filter_map(path).collect(), script))
    }

    fn was_interrupted(&self) -> bool {
        super::has_dpkg_journal()
    }

    async fn mend(&self, files: &[PathBuf]) {
        let mut install = command(&self.tools, "dpkg");
        install.args(["--force-confold", "--force-depends", "--install"]).args(files);
        let mut configure = command(&self.tools, "dpkg");
        configure.args(["--force-confold", "--configure", "--pending"]);
        for dpkg in [(!files.is_empty()).then_some(install), Some(configure)].iter().flatten() {
            if let Err(error) = run(&self.tools, dpkg).await {
                log::warn!("cannot finish what dpkg had begun: {error}");
            }
        }
    }

    async fn carry_out(&self, request: &Request, automatic: &[&str]) -> Result<(), HostError> {
        run(&self.tools, &self.install(request)).await?;
        // apt takes whatever it is told to install for wanted by a person, and would never clear it away.
        if !automatic.is_empty() {
            let mut mark = command(&self.tools, "apt-mark");
            mark.args(WITHOUT_SOURCES.iter().flat_map(|it| ["-o", it])).arg("auto");
            ask(&self.tools, mark.args(automatic)).await?;
        }
        Ok(())
    }

    fn extension(&self) -> &'static str {
        "deb"
    }

    fn own_copy(&self, name: &str, version: &str) -> Option<PathBuf> {
        let (package, architecture) = name.split_once(':').unwrap_or((name, &self.architecture));
        let version = version.replace(':', "%3a");
        let file =
            |it| PathBuf::from(format!("/var/cache/apt/archives/{package}_{version}_{it}.deb"));
        [architecture, "all"].into_iter().map(file).find(|it| it.exists())
    }
}

/// From lines such as `Inst libc6 [2.36-9] (2.36-9+deb12u4 Debian-Security:12/stable-security [amd64])`.
fn steps_in(simulation: &str) -> Vec<Step> {
    let step = |line: &str| {
        let (verb, rest) = line.split_once(' ')?;
        let (name, rest) = rest.split_once(' ')?;
        let old = rest.strip_prefix('[').and_then(|it| Some(it.split_once(']')?.0.to_owned()));
        let (new, origins) = match verb {
            "Inst" => {
                rest.split_once('(')?.1.split_once(' ').map(|it| (Some(it.0.into()), it.1))?
            }
            "Remv" | "Purg" => (None, ""),
            _ => return None,
        };
        let is_security = origins.split(')').next()?.to_lowercase().contains("security");
        Some(Step { name: name.into(), old, new, is_security, ..Step::default() })
    };
    simulation.lines().filter_map(step).collect()
}

pub fn databases() -> Option<[&'static str; 2]> {
    let is_list = |it: PathBuf| it.to_string_lossy().contains("Packages");
    durable::children(Path::new(LISTS)).any(is_list).then_some(["/var/lib/dpkg/status", LISTS])
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_simulation_is_read_with_its_origins() {
        let said = "Installing nothing\nRemv gone [1.0] [other:amd64 ]\n\
            Inst a:i386 [1:1] (1:2 Debian:12/stable, Debian-Security:12/stable-security [i386]) []\n\
            Inst b (3 local-deb [all]) [libsecurity:amd64 ]\nConf b (3 local-deb [all])\n";
        let steps = super::steps_in(said);
        let shown = steps
            .iter()
            .map(|it| (&*it.name, it.old.as_deref(), it.new.as_deref(), it.is_security));
        assert_eq!(
            Vec::from_iter(shown),
            [
                ("gone", Some("1.0"), None, false),
                ("a:i386", Some("1:1"), Some("1:2"), true),
                ("b", None, Some("3"), false)
            ]
        );
    }
}
