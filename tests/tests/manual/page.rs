//! Does what a page of the manual says, and compares what it shows with what happens.
//!
//! In a `console` block, `$ ` starts a command on the coordinator's machine and `n1# ` one on that node. The lines
//! under it must be in its output, where `…` stands for anything. A `yaml` block that starts with `# cluster.yaml`
//! is that file, and a `diff` block edits it.

use std::collections::VecDeque;

use drover_tests::lab::{on, repository, try_on};

pub const COORDINATOR: &str = "n5";
const SPEC: &str = "/root/work/cluster.yaml";
/// As the reader's shell has them.
const SURROUNDINGS: &str = "mkdir -p /root/work; cd /root/work; touch exports; . ./exports";

enum Step {
    Command { machine: String, line: String, shown: Vec<String> },
    Write(String),
    Edit(String),
}

pub struct Page {
    steps: VecDeque<Step>,
    /// Words such as `TOKEN`, which the reader replaces.
    placeholders: Vec<(&'static str, String)>,
    /// Of the last command.
    pub output: String,
    differences: Vec<String>,
}

fn commands(block: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    for line in block.lines() {
        let on_node = line.split_once("# ").filter(|(name, _)| is_node(name));
        match (line.strip_prefix("$ ").map(|it| (COORDINATOR, it)).or(on_node), steps.last_mut()) {
            (Some((machine, line)), _) => {
                steps.push(Step::Command {
                    machine: machine.into(),
                    line: line.into(),
                    shown: vec![],
                });
            }
            (None, Some(Step::Command { shown, .. })) => shown.push(line.into()),
            (None, _) => panic!("no command comes before {line:?}"),
        }
    }
    steps
}

/// A reader is asked, and there is no terminal here.
fn with_consent(line: &str) -> String {
    let asking = [
        "apply",
        "patch",
        "rollback",
        "disk replace",
        "node drain",
        "node release",
        "node remove",
        "node upgrade-agent",
    ];
    let command = asking.iter().map(|it| format!("drover {it}")).find(|it| line.starts_with(it));
    match command.filter(|_| !line.contains("--expect") && !line.contains("--dry-run")) {
        Some(command) => line.replacen(&command, &format!("{command} --yes"), 1),
        None => line.into(),
    }
}

fn is_node(word: &str) -> bool {
    drover_tests::lab::MACHINES.contains(&word)
}

/// Without what differs from run to run: times, ids and the width of columns.
fn steady(text: &str) -> String {
    let varies = |word: &str| word.len() > 1 && word.contains(char::is_numeric) && !is_node(word);
    let words = text.split(|it: char| !it.is_alphanumeric()).filter(|it| !it.is_empty());
    words.map(|it| if varies(it) { " #".into() } else { format!(" {it}") }).collect::<String>()
        + " "
}

fn has_line(output: &str, shown: &str) -> bool {
    output.lines().map(steady).any(|line| shown.split('…').all(|it| line.contains(&steady(it))))
}

impl Page {
    pub fn open(name: &str) -> Page {
        let text = std::fs::read_to_string(repository(&format!("docs/{name}.md"))).unwrap();
        let mut steps = VecDeque::new();
        for block in text.split("```").skip(1).step_by(2) {
            let (language, body) = block.split_once('\n').unwrap();
            // In a list, the closing fence is indented like the block.
            let (body, indent) = body.rsplit_once('\n').unwrap();
            let lines =
                body.lines().map(|it| format!("{}\n", it.strip_prefix(indent).unwrap_or(it)));
            let body = lines.collect::<String>();
            match language {
                "console" => steps.extend(commands(&body)),
                "yaml" if body.starts_with("# cluster.yaml\n") => {
                    steps.push_back(Step::Write(body))
                }
                "diff" => steps.push_back(Step::Edit(body)),
                _ => {}
            }
        }
        Page { steps, placeholders: Vec::new(), output: String::new(), differences: Vec::new() }
    }

    pub fn replace(&mut self, placeholder: &'static str, value: &str) {
        self.placeholders.insert(0, (placeholder, value.trim().into()));
    }

    /// Goes on up to and including the next command that has these words.
    #[track_caller]
    pub fn through(&mut self, words: &str) {
        loop {
            let step = self.steps.pop_front().unwrap_or_else(|| panic!("no command has {words:?}"));
            let is_last = matches!(&step, Step::Command { line, .. } if line.contains(words));
            self.take(step);
            if is_last {
                return;
            }
        }
    }

    /// For a page that begins with the spec that its reader has already.
    pub fn save_spec(&mut self) {
        let Some(Step::Write(text)) = self.steps.pop_front() else { panic!("no spec comes next") };
        write_spec(&text);
    }

    pub fn finish(mut self) {
        while let Some(step) = self.steps.pop_front() {
            self.take(step);
        }
        assert_eq!(self.differences, [""; 0], "the page shows lines that were not printed");
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Write(text) => write_spec(&text),
            Step::Edit(diff) => {
                let without = |sign| {
                    let lines = diff.lines().filter(|it| !it.starts_with(sign));
                    lines.map(|it| format!("{}\n", &it[1..])).collect::<String>()
                };
                let spec = on(COORDINATOR, &format!("cat {SPEC}")) + "\n";
                assert!(spec.contains(&without('+')), "{diff}does not fit\n{spec}");
                write_spec(&spec.replacen(&without('+'), &without('-'), 1));
            }
            Step::Command { machine, line, shown } => {
                let filled = self
                    .placeholders
                    .iter()
                    .fold(line.clone(), |line, it| line.replace(it.0, &it.1));
                let script = match line.starts_with("export ") {
                    true => format!("cat >>exports <<'END'\n{filled}\nEND"),
                    false => with_consent(&filled),
                };
                let code = line.split_once("# exits with ").map_or(0, |it| it.1.parse().unwrap());
                let ran = try_on(&machine, &format!("{SURROUNDINGS}; exec 2>&1\n{script}"));
                println!("{machine}# {line}\n{}", ran.stdout);
                self.output = ran.exits(code).stdout;
                let missing = shown.into_iter().filter(|it| !has_line(&self.output, it));
                self.differences.extend(missing.filter(|it| !it.is_empty()));
            }
        }
    }
}

fn write_spec(text: &str) {
    on(COORDINATOR, &format!("cat >{SPEC} <<'END'\n{text}END"));
}

/// A command that is not the page's.
#[track_caller]
pub fn aside(command: &str) -> String {
    on(COORDINATOR, &format!("{SURROUNDINGS}; {command}"))
}
