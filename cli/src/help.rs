//! `drover --help`, with the commands in groups.

use clap::{Command, CommandFactory};

use crate::args::Cli;

const GROUPS: &[(&str, &[&str])] = &[
    ("Write a spec", &["import", "validate", "render", "schema"]),
    (
        "Change the cluster",
        &["plan", "apply", "patch", "rollback", "rollout", "operation", "rename"],
    ),
    (
        "See what is going on",
        &["status", "nodes", "explain", "operations", "history", "events", "ui", "doctor"],
    ),
    ("Machines", &["token", "cloud-init", "node", "machines", "pool"]),
    ("Disks", &["disks", "disk", "volumes", "volume"]),
    ("Kubernetes", &["kubeconfig", "etcd", "certs"]),
    ("The coordinator", &["serve", "user", "secret", "ca", "backup", "restore"]),
    ("This command", &["context", "completion", "version"]),
];

pub fn command() -> Command {
    let command = Cli::command();
    let mut listing = String::new();
    for (heading, names) in GROUPS {
        listing += &format!("{heading}:\n");
        for one in names.iter().filter_map(|name| command.find_subcommand(name)) {
            let about = one.get_about().map(ToString::to_string).unwrap_or_default();
            listing += &format!("  {:12}{about}\n", one.get_name());
        }
        listing += "\n";
    }
    command.help_template(format!(
        "{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n{listing}Options:\n{{options}}{{after-help}}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_in_one_group() {
        let command = Cli::command();
        let mut all: Vec<_> = command.get_subcommands().map(Command::get_name).collect();
        let mut grouped: Vec<_> = GROUPS.iter().flat_map(|it| it.1).copied().collect();
        all.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, all);
    }

    #[test]
    fn every_argument_is_explained() {
        let mut commands = vec![Cli::command()];
        while let Some(command) = commands.pop() {
            for argument in command.get_arguments().filter(|it| !it.is_hide_set()) {
                let help = argument.get_help().map(ToString::to_string).unwrap_or_default();
                let name = command.get_name();
                assert!(help.starts_with(char::is_alphabetic), "{name} {}", argument.get_id());
            }
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
