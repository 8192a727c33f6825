//! Reads a spec from disk, with the files that it names.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use drover_spec::kubernetes::FOR_UPGRADE;
use drover_spec::{Cluster, MAX_SPEC_BYTES, Problem, Source};
use serde_json::json;

use crate::helm;

const ENDINGS: [&str; 3] = [".yaml", ".yml", ".json"];

pub struct Spec {
    pub sources: Vec<Source>,
    pub cluster: Cluster,
    pub warnings: Vec<Problem>,
}

pub fn read(path: &Path) -> Result<Spec, Vec<Problem>> {
    let sources =
        files(path).and_then(|files| read_all(&files)).map_err(|problem| vec![problem])?;
    complete(sources, if path.is_dir() { path } else { path.parent().unwrap_or(path) })
}

/// The paths in `sources` start at `folder`.
pub fn complete(mut sources: Vec<Source>, folder: &Path) -> Result<Spec, Vec<Problem>> {
    let mut loaded = drover_spec::load(&sources)?;
    let of_addons =
        loaded.cluster.kubernetes.as_ref().is_some_and(|it| it.unread().next().is_some());
    if of_addons || !loaded.cluster.unread_sources.is_empty() {
        sources.push(attachments(folder, &loaded.cluster).map_err(|problem| vec![problem])?);
        loaded = drover_spec::load(&sources)?;
    }
    Ok(Spec { sources, cluster: loaded.cluster, warnings: loaded.warnings })
}

/// The files that it names, and its charts, travel with the spec, so that a revision holds all that it means.
fn attachments(folder: &Path, cluster: &Cluster) -> Result<Source, Problem> {
    let mut room = MAX_SPEC_BYTES;
    let mut contents =
        read_sources(folder, cluster.unread_sources.iter().map(|it| &**it), &mut room)?;
    let section = cluster.kubernetes.as_ref();
    for (addon, key) in section.iter().flat_map(|it| it.unread()) {
        let text = match &addon.chart {
            Some(chart) => {
                let [install, upgrade] =
                    helm::render(folder, addon, chart, section.and_then(|it| it.version))?;
                if upgrade != install {
                    contents.insert(format!("{key}{FOR_UPGRADE}"), upgrade);
                }
                install
            }
            None => read_file(&folder.join(key), room)?.text,
        };
        room = room.saturating_sub(text.len());
        contents.insert(key.to_owned(), text);
    }
    Ok(attached(&contents))
}

/// For a part of a spec that cannot be loaded alone.
pub fn only_files<'a>(
    folder: &Path,
    names: impl Iterator<Item = &'a str>,
) -> Result<Option<Source>, Problem> {
    let mut room = MAX_SPEC_BYTES;
    let contents = read_sources(folder, names, &mut room)?;
    Ok((!contents.is_empty()).then(|| attached(&contents)))
}

fn attached(contents: &BTreeMap<String, String>) -> Source {
    Source { name: "the add-ons' files".into(), text: json!({"attachments": contents}).to_string() }
}

fn read_sources<'a>(
    folder: &Path,
    names: impl Iterator<Item = &'a str>,
    room: &mut usize,
) -> Result<BTreeMap<String, String>, Problem> {
    let read = |name: &str| {
        let text = read_source(folder, name, *room)?;
        *room = room.saturating_sub(text.len());
        Ok((name.to_owned(), text))
    };
    names.map(read).collect()
}

/// A link must not lead out of the folder, for the same reason as `..` may not.
fn read_source(folder: &Path, name: &str, room: usize) -> Result<String, Problem> {
    let folder = Path::new(".").join(folder);
    let path = folder.join(name);
    let real = path.canonicalize().map_err(unreadable(&path))?;
    let below = real.strip_prefix(folder.canonicalize().map_err(unreadable(&folder))?).ok();
    if below.is_none_or(drover_spec::is_hidden) {
        let message =
            format!("{} leads out of the spec's folder, or to a hidden file", path.display());
        return Err(Problem::error(message).with_help("copy the file there"));
    }
    // As with `content`, a checkout on Windows gives the nodes the same file.
    Ok(read_file(&path, room)?.text.replace("\r\n", "\n"))
}

/// They share one limit.
pub fn read_all(files: &[PathBuf]) -> Result<Vec<Source>, Problem> {
    let mut room = MAX_SPEC_BYTES;
    let read = |file: &PathBuf| {
        read_file(file, room).inspect(|source| room = room.saturating_sub(source.text.len()))
    };
    files.iter().map(read).collect()
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> Problem {
    move |error| Problem::error(format!("cannot read {}: {error}", path.display()))
}

/// In name order. Hidden files are editors' and other tools' own.
pub fn files_in(folder: &Path, endings: &[&str]) -> Result<Vec<PathBuf>, Problem> {
    let entries =
        fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.map_err(unreadable(folder))?;
    files.retain(|file| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        !name.starts_with('.') && endings.iter().any(|ending| name.ends_with(ending))
    });
    files.sort();
    Ok(files)
}

pub fn files(path: &Path) -> Result<Vec<PathBuf>, Problem> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let files = files_in(path, &ENDINGS)?;
    if files.is_empty() {
        return Err(Problem::error(format!(
            "{} holds no .yaml, .yml or .json file",
            path.display()
        )));
    }
    Ok(files)
}

pub fn read_file(path: &Path, room: usize) -> Result<Source, Problem> {
    let from_stdin = path == Path::new("-");
    let reader: Box<dyn Read> = if from_stdin {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path).map_err(unreadable(path))?)
    };
    let mut bytes = Vec::new();
    // One byte too many shows that the limit is passed, without reading all of a huge file.
    reader.take(room as u64 + 1).read_to_end(&mut bytes).map_err(unreadable(path))?;
    if bytes.len() > room {
        return Err(Problem::error(format!(
            "{} takes the input past its limit of {} MiB",
            path.display(),
            MAX_SPEC_BYTES >> 20
        )));
    }
    Source::from_bytes(
        if from_stdin { "standard input".into() } else { path.display().to_string() },
        &bytes,
    )
}
