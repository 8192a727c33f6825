//! `drover-manuals FOLDER` writes what the packages derive from the two command lines. It is a program
//! of its own so that neither of them carries the generator of man pages.

#[allow(dead_code, reason = "only described here")]
#[path = "../../../agent/src/args.rs"]
mod agent;
#[allow(dead_code, unused_imports, reason = "only described here")]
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

#[cfg(test)]
mod tests {
    use clap::Parser;
    use clap_markdown::{MarkdownOptions, help_markdown_command_custom};

    use super::*;

    #[test]
    fn every_command_has_examples_that_parse() {
        let assert_shows = |command: &Command, words: String| {
            assert!(command.get_after_help().unwrap().to_string().contains(&words), "{words}");
        };
        for command in cli::Cli::command().get_subcommands() {
            assert_shows(command, format!("drover {command}"));
            for nested in command.get_subcommands() {
                assert_shows(nested, format!("drover {command} {nested}"));
            }
        }
        for line in cli::examples::EXAMPLES.lines() {
            let words = shlex::split(line).unwrap().into_iter().skip_while(|it| it != "drover");
            let words = words.take_while(|it| !["<", ">", "|"].contains(&it.as_str()));
            assert_eq!(cli::Cli::try_parse_from(words).err().map(|it| it.to_string()), None);
        }
    }

    #[test]
    fn the_references_are_current() {
        // The page has each example once, under the command that is above all others.
        let fenced = |command: Command| match command.get_after_help().map(ToString::to_string) {
            Some(text) => command
                .after_help(format!("```\n{text}\n```"))
                .mut_subcommands(|it| it.after_help(None::<&str>)),
            None => command,
        };
        for (name, command) in
            [("drover", cli::Cli::command()), ("drover-agent", agent::Command::command())]
        {
            let options = MarkdownOptions::new()
                .title(format!("Every command of {name}"))
                .show_footer(false)
                .show_table_of_contents(false);
            let page =
                help_markdown_command_custom(&command.name(name).mut_subcommands(fenced), &options);
            let page = page
                .replace("\n\n\n\n", "\n\n")
                .replace("###### **", "**")
                .replace("\n\n\n", "\n\n");
            let path = format!("{}/../../docs/reference/{name}.md", env!("CARGO_MANIFEST_DIR"));
            if std::env::var_os("UPDATE_DOCS").is_some() {
                fs::write(&path, &page).unwrap();
            }
            assert!(fs::read_to_string(path).unwrap() == page, "run `UPDATE_DOCS=1 cargo test`");
        }
    }
}
