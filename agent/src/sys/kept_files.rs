//! Copies of files that a trial changes in place, to go back to.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use drover_proto::durable::{self, FileError, PRIVATE};

use super::reading::sha256;

/// Each path with its copy, or with none if there was no such file.
pub type Copies = Vec<(PathBuf, Option<PathBuf>)>;

/// The folder that holds them.
pub struct KeptFiles(pub &'static str);

impl KeptFiles {
    fn index(&self) -> PathBuf {
        Path::new(self.0).join("index")
    }

    /// Empty unless a whole set is kept.
    pub fn copies(&self) -> Result<Copies, FileError> {
        Ok(serde_json::from_str(&durable::read(&self.index())?.unwrap_or_default())
            .unwrap_or_default())
    }

    /// A set that is kept already stays, since the files may have changed since.
    pub fn keep(&self, paths: impl IntoIterator<Item = PathBuf>) -> Result<Copies, FileError> {
        if !self.index().exists() {
            durable::create_private_folder(Path::new(self.0))?;
            let mut copies = Copies::new();
            for (number, path) in paths.into_iter().enumerate() {
                let kept = path.exists().then(|| Path::new(self.0).join(number.to_string()));
                kept.iter().try_for_each(|kept| copy(&path, kept))?;
                copies.push((path, kept));
            }
            durable::write(
                &self.index(),
                &serde_json::to_vec(&copies).unwrap_or_default(),
                PRIVATE,
            )?;
        }
        self.copies()
    }

    pub fn put_back(&self) -> Result<(), FileError> {
        self.copies()?.iter().try_for_each(|(path, kept)| match kept {
            Some(kept) if sha256(path).ok() == Some(sha256(kept)?) => Ok(()),
            Some(kept) => copy(kept, path),
            None => durable::remove(path).map(drop),
        })
    }

    pub fn forget(&self) -> Result<(), FileError> {
        durable::remove(&self.index())?;
        match Path::new(self.0).exists() {
            true => fs::remove_dir_all(self.0).map_err(FileError::on("remove", self.0.as_ref())),
            false => Ok(()),
        }
    }
}

/// With its mode, and in one step, so that it may replace a program that runs.
pub fn copy(from: &Path, to: &Path) -> Result<(), FileError> {
    let folder = to.parent().unwrap_or(to);
    let write = || {
        let mut file = tempfile::Builder::new().prefix(".drover").tempfile_in(folder)?;
        std::io::copy(&mut fs::File::open(from)?, file.as_file_mut())?;
        let mode = from.metadata()?.permissions().mode();
        file.as_file().set_permissions(fs::Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        file.persist(to)?;
        fs::File::open(folder)?.sync_all()
    };
    write().map_err(FileError::on("write", to))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_try_keeps_the_first_copies() {
        let root = tempfile::tempdir().unwrap();
        let kept = KeptFiles(root.path().join("kept").display().to_string().leak());
        let [old, new] = ["old", "new"].map(|it| root.path().join(it));
        fs::write(&old, "before").unwrap();
        for _ in 0..2 {
            kept.keep([old.clone(), new.clone()]).unwrap();
            [&old, &new].iter().for_each(|it| fs::write(it, "after").unwrap());
        }
        kept.put_back().unwrap();
        assert_eq!((&*fs::read_to_string(old).unwrap(), new.exists()), ("before", false));
        kept.forget().unwrap();
        assert!(!Path::new(kept.0).exists());
    }
}
