//! Running programs, and waiting for things.

use std::io::{Read, Seek, Write};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::NamedTempFile;

const POLL: Duration = Duration::from_millis(100);
/// Each look starts programs, which in a long wait would take a core from what is being waited for.
const SLOW_POLL: Duration = Duration::from_millis(500);
const LONG_WAIT: Duration = Duration::from_secs(10);
const LONGEST_RUN: u64 = 600;

#[derive(Debug)]
pub struct Ran {
    command: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        assert_eq!(self.code, Some(code), "{}\n{}", self.command, self.text());
        self
    }

    #[track_caller]
    pub fn ok(self) -> Ran {
        self.exits(0)
    }

    #[track_caller]
    pub fn says(self, words: &[&str]) -> Ran {
        for word in words {
            assert!(
                self.text().contains(word),
                "{} does not say {word:?}:\n{}",
                self.command,
                self.text()
            );
        }
        self
    }

    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn line(self) -> String {
        self.ok().stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.line()).unwrap()
    }
}

/// A running program. It is killed when this is dropped.
pub struct Background {
    command: String,
    child: Child,
    outputs: [NamedTempFile; 2],
}

impl Background {
    pub fn start(command: &mut Command, input: &str) -> Background {
        let outputs = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input.as_bytes()).unwrap();
        stdin.rewind().unwrap();
        let [stdout, stderr] = outputs.each_ref().map(|file| Stdio::from(file.reopen().unwrap()));
        let child = command
            .stdin(stdin)
            .stdout(stdout)
            .stderr(stderr)
            .spawn()
            .unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Background { command: format!("{command:?}"), child, outputs }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().try_into().unwrap()), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn so_far(&self) -> Ran {
        let [stdout, stderr] = self.outputs.each_ref().map(|file| {
            let mut bytes = Vec::new();
            file.reopen().unwrap().read_to_end(&mut bytes).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        Ran { command: self.command.clone(), code: None, stdout, stderr }
    }

    #[track_caller]
    pub fn wait(mut self) -> Ran {
        let began = Instant::now();
        while self.is_running() {
            assert!(
                began.elapsed().as_secs() < LONGEST_RUN,
                "{} hangs:\n{}",
                self.command,
                self.so_far().text()
            );
            sleep(Duration::from_millis(2));
        }
        Ran { code: self.child.wait().unwrap().code(), ..self.so_far() }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
    }
}

#[track_caller]
pub fn run(command: &mut Command, input: &str) -> Ran {
    Background::start(command, input).wait()
}

#[track_caller]
pub fn eventually(what: &str, seconds: u64, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed().as_secs() < seconds, "after {seconds}s, still not so: {what}");
        sleep(if began.elapsed() < LONG_WAIT { POLL } else { SLOW_POLL });
    }
}

#[track_caller]
pub fn stays(what: &str, seconds: u64, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while began.elapsed().as_secs() < seconds {
        assert!(holds(), "no longer so: {what}");
        sleep(POLL);
    }
}

pub fn memory_mib(pid: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

/// Once its line is whole.
pub fn word_after(text: &str, marker: &str) -> Option<String> {
    Some(text.split_once(marker)?.1.split_once(char::is_whitespace)?.0.into())
}
