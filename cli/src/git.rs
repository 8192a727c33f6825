//! The commit that a spec is from.

use std::path::Path;
use std::process::{Command, Stdio};

use drover_proto::v1;

/// `None` if git is not installed, or does not track the spec.
pub fn commit_of(spec: &Path) -> Option<v1::Commit> {
    let spec = spec.canonicalize().ok()?;
    let (folder, own) = match spec.is_dir() {
        true => (&*spec, ".".as_ref()),
        false => (spec.parent()?, spec.file_name()?),
    };
    let git = |arguments: &[&str], of_spec: bool| {
        let mut git = Command::new("git");
        git.args(["--no-optional-locks", "--literal-pathspecs"])
            .args(arguments)
            .arg("--")
            .args(of_spec.then_some(own));
        let output = git.current_dir(folder).stdin(Stdio::null()).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
    };
    git(&["ls-files", "--error-unmatch"], true)?;
    let log =
        git(&["log", "--max-count=200", "--no-show-signature", "--format=%H %ct", "HEAD"], false)?;
    let mut commits = log.lines().filter_map(|line| line.split_once(' '));
    let (id, seconds) = commits.next()?;
    Some(v1::Commit {
        id: id.into(),
        seconds: seconds.parse().ok()?,
        is_modified: !git(&["status", "--porcelain"], true)?.is_empty(),
        ancestors: commits.map(|(id, _)| id.into()).collect(),
    })
}
