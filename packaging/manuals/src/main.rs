//! `drover-manuals FOLDER` writes what the packages derive from the two command lines. It is a program
//! of its own so that neither of them carries the generators.

#[allow(dead_code, reason = "only described here")]
#[path = "../../../agent/src/args.rs"]
mod agent;
#[allow(dead_code, reason = "only described here")]
#[path = "../../../cli/src/args/mod.rs"]
mod cli;

use std::error::Error;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use clap::{Command, CommandFactory};
use clap_complete::Shell;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const CONFIG_HEAD: &str = "\
# The flags of `drover serve`, for drover-coordinator.service. A value that is shown is the default.
# After a change, run `systemctl restart drover-coordinator`.
# The user `drover` must be able to read the files named here, and can write only in /var/lib/drover.
";

fn main() -> Outcome {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: drover-manuals FOLDER")?);
    let drover = cli::Cli::command().name("drover");
    let config = config(drover.find_subcommand("serve").ok_or("drover has no `serve`")?)?;
    describe(drover, &folder)?;
    describe(agent::Command::command().name("drover-agent"), &folder)?;
    Ok(fs::write(folder.join("coordinator.env"), config)?)
}

fn describe(mut command: Command, folder: &Path) -> Outcome {
    let name = command.get_name().to_owned();
    let folder = folder.join(&name);
    fs::create_dir_all(&folder)?;
    clap_mangen::generate_to(command.clone(), &folder)?;
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        clap_complete::generate_to(shell, &mut command, &name, &folder)?;
    }
    Ok(())
}

fn config(serve: &Command) -> Outcome<String> {
    let mut text = CONFIG_HEAD.to_owned();
    for flag in serve.get_arguments() {
        let variable = flag.get_env().ok_or(format!("{} has no variable", flag.get_id()))?;
        write!(text, "\n# --{}", flag.get_long().unwrap_or_default())?;
        for name in flag.get_value_names().unwrap_or_default() {
            write!(text, " {name}")?;
        }
        for line in flag.get_help().map(ToString::to_string).unwrap_or_default().lines() {
            write!(text, "\n# {line}")?;
        }
        let default: Vec<_> =
            flag.get_default_values().iter().map(|value| value.to_string_lossy()).collect();
        writeln!(text, "\n#{}={}", variable.display(), default.join(","))?;
    }
    Ok(text)
}
