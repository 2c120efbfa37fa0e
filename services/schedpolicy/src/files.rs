//! Opens the user's files, with progress on a terminal.

use std::fs::File;
use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::de::DeserializeOwned;
use walkdir::{DirEntry, WalkDir};

/// Smaller files are read before a bar could be seen.
const SMALLEST_WITH_PROGRESS: u64 = 8 << 20;

pub fn name(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { path.display().to_string() }
}

/// Each folder is replaced by the JSON, YAML and XML files below it.
pub fn in_folders(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let is_visible = |entry: &DirEntry| {
            entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.')
        };
        let before = files.len();
        for entry in WalkDir::new(path)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_visible)
        {
            let file = entry?.into_path();
            let ending = file.extension().unwrap_or_default().to_ascii_lowercase();
            files.extend(
                (file.is_file()
                    && ["json", "yaml", "yml", "xml"].iter().any(|known| ending == *known))
                .then_some(file),
            );
        }
        ensure!(
            files.len() > before,
            "{}: the folder has no JSON, YAML or XML file",
            path.display()
        );
    }
    Ok(files)
}

/// `-` is standard input. Errors name the file.
pub fn read<T>(
    path: &Path,
    parse: impl FnOnce(&mut dyn Read) -> Result<T, schedpolicy_import::Error>,
) -> Result<T> {
    let parsed = || -> Result<T> {
        let (file, bar, template): (Box<dyn Read>, _, _) = if path == "-" {
            let bar = if std::io::stdin().is_terminal() {
                ProgressBar::hidden()
            } else {
                ProgressBar::no_length()
            };
            (Box::new(std::io::stdin().lock()), bar, "reading {bytes}")
        } else {
            let file = File::open(path)?;
            let length = file.metadata()?.len();
            let bar = if length < SMALLEST_WITH_PROGRESS {
                ProgressBar::hidden()
            } else {
                ProgressBar::new(length)
            };
            (Box::new(file), bar, "reading {wide_bar} {bytes} of {total_bytes}")
        };
        let bar = bar
            .with_style(ProgressStyle::with_template(template)?)
            .with_finish(ProgressFinish::AndClear);
        Ok(parse(&mut bar.wrap_read(file))?)
    };
    parsed().with_context(|| name(path))
}

pub fn read_request<T: DeserializeOwned>(path: &Path) -> Result<T> {
    read(path, |file| schedpolicy_import::read_request(file))
}
