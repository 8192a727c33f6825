//! The machine's files as they would be after a change, for a check that must not write them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use drover_proto::durable::FileError;

pub enum Coming {
    Text(String),
    /// The node gets it only with the trial.
    Secret,
    /// The file that was there before Drover, if there was one.
    Original(Option<PathBuf>),
}

/// The files that change. With none, it shows the machine as it is.
#[derive(Default)]
pub struct Preview(pub BTreeMap<PathBuf, Coming>);

impl Preview {
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.keys()
    }

    pub fn is_secret(&self, path: &Path) -> bool {
        matches!(self.0.get(path), Some(Coming::Secret))
    }

    pub fn exists(&self, path: &Path) -> bool {
        match self.0.get(path) {
            Some(coming) => !matches!(coming, Coming::Original(None)),
            None => path.exists() || self.paths().any(|it| it.starts_with(path)),
        }
    }

    /// A secret reads as what is there now. A comment in another encoding does not make a file unreadable.
    pub fn read(&self, path: &Path) -> Result<Option<String>, FileError> {
        let source = match self.0.get(path) {
            Some(Coming::Text(text)) => return Ok(Some(text.clone())),
            Some(Coming::Original(None)) => return Ok(None),
            Some(Coming::Original(Some(copy))) => copy,
            Some(Coming::Secret) | None => path,
        };
        match fs::read(source) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Ok(self.is_secret(path).then(String::new))
            }
            bytes => Ok(Some(
                String::from_utf8_lossy(&bytes.map_err(FileError::on("read", path))?).into_owned(),
            )),
        }
    }

    /// In order of name.
    pub fn matching(&self, pattern: &glob::Pattern) -> BTreeSet<PathBuf> {
        let present = glob::glob(pattern.as_str()).into_iter().flatten().flatten();
        let coming = self.paths().filter(|path| pattern.matches_path(path)).cloned();
        present.chain(coming).filter(|path| self.exists(path) && !path.is_dir()).collect()
    }
}
