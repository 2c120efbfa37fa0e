//! `import kubernetes` and `import yarn`.

use std::io::{IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Result, bail};
use schedpolicy_import::{Error, kubernetes, yarn};

use crate::{files, print};

#[derive(clap::Subcommand)]
pub enum Import {
    /// Read `kubectl get nodes,pods -A -o json` or `-o yaml`
    Kubernetes {
        /// Share fairly among the values of this pod label, instead of among namespaces
        #[arg(long, env = "SCHEDPOLICY_GROUP_BY_LABEL", value_name = "KEY")]
        group_by_label: Option<String>,
        #[command(flatten)]
        io: Io,
    },
    /// Read a ResourceManager's nodes, apps, scheduler and appattempts replies
    Yarn {
        /// The node-label partition to import, instead of the nodes with no label
        #[arg(long, env = "SCHEDPOLICY_PARTITION", value_name = "LABEL")]
        partition: Option<String>,
        #[command(flatten)]
        io: Io,
    },
}

#[derive(clap::Args)]
pub struct Io {
    /// In any order; - or none reads standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Proto3 JSON, or YAML to edit
    #[arg(long, short, env = "SCHEDPOLICY_IMPORT_OUTPUT", default_value = "json")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
    Yaml,
}

impl Import {
    pub fn run(self) -> Result<()> {
        let (import, output) = match self {
            Self::Kubernetes { group_by_label, io } => {
                let mut importer = kubernetes::Importer::new(group_by_label);
                io.read(|file| importer.read(file))?;
                (importer.finish(), io.output)
            }
            Self::Yarn { partition, io } => {
                let mut importer = yarn::Importer::default();
                io.read(|file| importer.read(file))?;
                (importer.finish(partition.as_deref().unwrap_or(""))?, io.output)
            }
        };
        import.notes.iter().for_each(|note| print::note(note));
        match output {
            Format::Json => print::json(&import.request),
            Format::Yaml => print::editable(import.request),
        }
    }
}

impl Io {
    fn read(&self, mut take: impl FnMut(&mut dyn Read) -> Result<(), Error>) -> Result<()> {
        match self.files.as_slice() {
            [] if std::io::stdin().is_terminal() => {
                bail!("name the files to import, or pipe them in")
            }
            [] => files::read("-".as_ref(), take),
            paths => paths.iter().try_for_each(|path| files::read(path, &mut take)),
        }
    }
}
