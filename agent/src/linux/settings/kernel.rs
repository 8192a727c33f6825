//! Sysctls, modules and the kernel's command line.

use std::fs;
use std::path::{Path, PathBuf};

use drover_proto::durable::{self, FileError, PRIVATE, PUBLIC};
use drover_proto::text::error_chain;
use drover_proto::v1::CheckResult;
use drover_spec::host::swap_separators;
use drover_spec::{Digest, HostSetting, NodeConfig};
use nix::unistd::{AccessFlags, access};
use tokio::process::Command;

use super::ORIGINALS;
use crate::linux::facts::value;
use crate::linux::{HostError, MARK, program};

/// Sorts after `99-sysctl.conf`, and so wins.
pub const SYSCTLS: &str = "/etc/sysctl.d/zz-drover.conf";
pub const MODULES: &str = "/etc/modules-load.d/drover.conf";
pub const GRUB_DROP_IN: &str = "/etc/default/grub.d/zz-drover.cfg";
/// Lasts from a change of the arguments until the boot that is to bring them.
const BOOT_PENDING: &str = "/run/drover/kernel-arguments-pending";

fn modules(config: &NodeConfig) -> impl Iterator<Item = &String> {
    config
        .host
        .iter()
        .filter_map(|it| if let HostSetting::KernelModule(name) = it { Some(name) } else { None })
}

fn arguments(config: &NodeConfig) -> String {
    let words = config
        .host
        .iter()
        .find_map(|it| if let HostSetting::KernelArgs(all) = it { Some(all) } else { None });
    words.map(|words| words.join(" ")).unwrap_or_default()
}

pub fn knob(name: &str) -> PathBuf {
    Path::new("/proc/sys").join(swap_separators(name))
}

fn original(name: &str) -> PathBuf {
    Path::new(ORIGINALS).join(format!("sysctl-{}", Digest::of(name.as_bytes())))
}

pub fn originals(config: &NodeConfig) -> Vec<PathBuf> {
    config.sysctls().into_keys().map(original).collect()
}

/// Makes `value` what comes back when the sysctl leaves the spec, if it is in it.
pub fn put_beneath_sysctl(name: &str, value: &str) -> Result<(), FileError> {
    if original(name).exists() {
        durable::write(&original(name), value.as_bytes(), PRIVATE)?;
    }
    Ok(())
}

fn is_loaded(module: &str) -> bool {
    Path::new("/sys/module").join(module).exists()
}

pub async fn check(
    from: &NodeConfig,
    to: &NodeConfig,
    new: &[&HostSetting],
    result: &mut CheckResult,
) -> Result<(), HostError> {
    let loads_some = modules(to).any(|module| !is_loaded(module));
    for setting in new {
        match setting {
            HostSetting::KernelModule(name) if !is_loaded(name) => {
                let found =
                    program::output(Command::new("modprobe").args(["--show-depends", name]))
                        .await?;
                let steps = String::from_utf8_lossy(&found.stdout);
                let last = steps.lines().last().unwrap_or_default().trim();
                if !found.status.success() {
                    result.problems.push(format!("this kernel has no module {name}"));
                } else if last.starts_with("install ") && !last.contains("modprobe") {
                    result.problems.push(format!(
                        "the module {name} would not be loaded: /etc/modprobe.d has `{last}` for it; remove that line"
                    ));
                }
            }
            // A module brings its sysctls with it; the trial will tell.
            HostSetting::Sysctl { name, .. } if !knob(name).is_file() => {
                result
                    .problems
                    .extend((!loads_some).then(|| format!("this kernel has no sysctl {name}")));
            }
            HostSetting::Sysctl { name, .. } => {
                let refusal = access(&knob(name), AccessFlags::W_OK).err();
                result.problems.extend(
                    refusal.map(|why| format!("the sysctl {name} cannot be set here ({why})")),
                );
            }
            _ => {}
        }
    }
    if arguments(from) != arguments(to)
        && !["update-grub", "grubby"].into_iter().any(program::is_installed)
    {
        result
            .problems
            .push("kernelArgs needs update-grub or grubby, and this node has neither".into());
    } else if arguments(from) != arguments(to) && !program::is_installed("update-grub") {
        let entries = program::stdout(Command::new("grubby").arg("--info=ALL")).await?;
        result.problems.extend(taken_by_the_machine(&entries, &arguments(from), &arguments(to)).map(|name| {
            format!("grubby would replace the machine's own kernel argument {name} for good; remove that first with `grubby --update-kernel=ALL --remove-args={name}`")
        }));
    }
    Ok(())
}

/// A name that is new in `ours`, and that one of the boot entries in grubby's listing has.
fn taken_by_the_machine<'a>(entries: &str, had: &str, ours: &'a str) -> Option<&'a str> {
    fn names(words: &str) -> impl Iterator<Item = &str> {
        words.split([' ', '"']).filter_map(|it| it.split('=').next()).filter(|it| !it.is_empty())
    }
    let theirs: Vec<_> =
        entries.lines().filter_map(|it| it.strip_prefix("args=")).flat_map(names).collect();
    names(ours).find(|name| theirs.contains(name) && !names(had).any(|it| it == *name))
}

/// None is ever unloaded: something may have begun to use it.
pub async fn load_modules(from: &NodeConfig, to: &NodeConfig) -> Result<(), HostError> {
    for module in modules(to).filter(|it| !is_loaded(it) && !modules(from).any(|had| had == *it)) {
        program::work(Command::new("modprobe").arg(module)).await?;
    }
    Ok(())
}

/// A `blacklist` line keeps a module out at boot, and not when it is asked for by name.
pub async fn repair_modules(config: &NodeConfig) -> Result<Vec<String>, HostError> {
    let mut repairs = Vec::new();
    for module in modules(config).filter(|it| !is_loaded(it)) {
        program::work(Command::new("modprobe").arg(module)).await?;
        repairs.extend(is_loaded(module).then(|| format!("loaded the module {module} again")));
    }
    Ok(repairs)
}

/// In the running kernel only, so that a boot takes it back. It tries them all, whichever fails.
pub fn set_sysctls(from: &NodeConfig, to: &NodeConfig) -> Result<(), HostError> {
    let (before, after) = (from.sysctls(), to.sysctls());
    for name in before.keys().filter(|name| !after.contains_key(*name)) {
        // Some only go one way, and `vm.dirty_bytes` does not take back the 0 that it showed.
        if let Some(Err(error)) = durable::read(&original(name))?.map(|old| write(name, &old)) {
            log::warn!("{name} stays as it is until the next boot: {}", error_chain(&error));
        }
    }
    let set =
        after.iter().filter(|(name, new)| before.get(*name) != Some(new)).map(|(name, new)| {
            if !before.contains_key(name) && !original(name).exists() {
                durable::create_private_folder(Path::new(ORIGINALS))?;
                durable::write(&original(name), value(knob(name)).as_bytes(), PRIVATE)?;
            }
            write(name, new)
        });
    Ok(set.collect::<Vec<_>>().into_iter().collect::<Result<(), _>>()?)
}

fn write(name: &str, text: &str) -> Result<(), FileError> {
    fs::write(knob(name), format!("{text}\n")).map_err(FileError::on("set", &knob(name)))
}

/// Those of `config` that are not in `except` with the same value.
pub fn repair_sysctls(except: &NodeConfig, config: &NodeConfig) -> Result<Vec<String>, HostError> {
    let (mut repairs, except) = (Vec::new(), except.sysctls());
    for (name, wanted) in
        config.sysctls().into_iter().filter(|(name, it)| except.get(name) != Some(it))
    {
        let found = value(knob(name));
        if !found.split_whitespace().eq(wanted.split(' ')) {
            write(name, wanted)?;
            // The kernel may spell or round it otherwise, which is no drift.
            repairs.extend(
                (value(knob(name)) != found).then(|| format!("set the sysctl {name} again")),
            );
        }
    }
    Ok(repairs)
}

/// Returns the files that had to be written.
pub fn settle(config: &NodeConfig) -> Result<Vec<PathBuf>, FileError> {
    let lines = [
        (
            SYSCTLS,
            config.sysctls().iter().map(|(name, value)| format!("{name} = {value}\n")).collect(),
        ),
        (MODULES, modules(config).map(|name| format!("{name}\n")).collect::<String>()),
    ];
    let mut written = Vec::new();
    for (path, lines) in lines {
        written.extend(write_or_remove(path, &lines)?.then(|| path.into()));
    }
    Ok(written)
}

fn write_or_remove(path: &str, lines: &str) -> Result<bool, FileError> {
    match lines {
        "" => durable::remove(Path::new(path)).map(|_| false),
        _ => durable::write(Path::new(path), format!("{MARK}\n{lines}").as_bytes(), PUBLIC),
    }
}

/// Fails, while that still reverts the trial, if the boot menu could not be made.
pub async fn try_arguments(from: &NodeConfig, to: &NodeConfig) -> Result<(), HostError> {
    if arguments(from) != arguments(to) && program::is_installed("update-grub") {
        program::work(&mut Command::new("grub-mkconfig")).await?;
    }
    Ok(())
}

/// The spec lets nothing into an argument that a shell or GRUB would read as syntax.
fn write_grub_drop_in(words: &str) -> Result<bool, FileError> {
    // Not GRUB_CMDLINE_LINUX, so that the recovery entries stay free of a bad argument.
    let line = format!("GRUB_CMDLINE_LINUX_DEFAULT=\"$GRUB_CMDLINE_LINUX_DEFAULT {words}\"\n");
    write_or_remove(GRUB_DROP_IN, if words.is_empty() { "" } else { &line })
}

/// Fails if the machine has booted without them, which no repair can mend.
pub async fn repair_arguments(config: &NodeConfig) -> Result<Option<String>, HostError> {
    let wanted = arguments(config);
    if wanted.is_empty() {
        return Ok(None);
    }
    if program::is_installed("update-grub") && write_grub_drop_in(&wanted)? {
        program::work(&mut Command::new("update-grub")).await?;
        return Ok(Some(format!("wrote {GRUB_DROP_IN} again")));
    }
    let booted = value("/proc/cmdline");
    match wanted.split(' ').find(|word| !booted.split(' ').any(|it| it == *word)) {
        Some(word) if !Path::new(BOOT_PENDING).exists() => Err(HostError::Refused(format!(
            "the kernel was started without {word}; check that the machine boots from its GRUB menu, and reboot it"
        ))),
        _ => Ok(None),
    }
}

pub async fn set_arguments(from: &NodeConfig, to: &NodeConfig) -> Result<(), HostError> {
    let (old, new) = (arguments(from), arguments(to));
    if old == new {
        return Ok(());
    }
    durable::write(Path::new(BOOT_PENDING), b"", PRIVATE)?;
    if program::is_installed("update-grub") {
        write_grub_drop_in(&new)?;
        program::work(&mut Command::new("update-grub")).await
    } else {
        for (flag, words) in
            [("--remove-args", old), ("--args", new)].iter().filter(|it| !it.1.is_empty())
        {
            program::work(
                Command::new("grubby").arg("--update-kernel=ALL").arg(format!("{flag}={words}")),
            )
            .await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_argument_of_the_machines_own_is_found_in_any_entry() {
        let entries = "index=0\nargs=\"ro hugepages=4\"\nindex=1\nargs=\"ro console=ttyS0\"\n";
        let taken = |ours| super::taken_by_the_machine(entries, "hugepages=4", ours);
        assert_eq!(
            [taken("hugepages=8 index=1"), taken("hugepages=4 console=tty0")],
            [None, Some("console")]
        );
    }
}
