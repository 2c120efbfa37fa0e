//! `import kubernetes` and `import yarn`.

use std::io::{IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use schedpolicy_api::parse_quantity;
use schedpolicy_import::{Error, kubernetes, yarn};

use super::Calculator;
use crate::{files, print};

#[derive(clap::Subcommand)]
pub enum Import {
    /// Read `kubectl get nodes,pods -A -o json` or `-o yaml`, and perhaps manifests to try
    Kubernetes {
        /// Share fairly among the values of this pod label, instead of among namespaces
        #[arg(long, env = "SCHEDPOLICY_GROUP_BY_LABEL", value_name = "KEY")]
        group_by_label: Option<String>,
        #[command(flatten)]
        io: Io,
    },
    /// Read a ResourceManager's replies, and perhaps an edited scheduler XML file
    Yarn {
        /// The node-label partition to import, instead of the nodes with no label
        #[arg(long, env = "SCHEDPOLICY_PARTITION", value_name = "LABEL")]
        partition: Option<String>,
        /// The cluster's calculator, instead of the one that the replies suggest
        #[arg(long, env = "SCHEDPOLICY_CALCULATOR")]
        calculator: Option<Calculator>,
        /// The cores that each container of a queue or an application really uses, such as etl=4
        #[arg(long, env = "SCHEDPOLICY_CONTAINER_CORES", value_name = "NAME=CORES", value_delimiter = ',', value_parser = cores)]
        cores: Vec<(String, i64)>,
        #[command(flatten)]
        io: Io,
    },
}

#[derive(clap::Args)]
pub struct Io {
    /// Files or folders, in any order; - or none reads standard input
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

fn cores(text: &str) -> Result<(String, i64)> {
    let (name, cores) = text.rsplit_once('=').context("expected NAME=CORES")?;
    let millis = parse_quantity(cores, 3).map_err(|error| anyhow!("{cores:?} {error}"))?.rounded_up;
    ensure!(millis > 0, "a container needs some cpu");
    Ok((name.to_owned(), millis))
}

impl Import {
    pub fn run(self) -> Result<()> {
        let (import, output) = match self {
            Self::Kubernetes { group_by_label, io } => {
                let mut importer = kubernetes::Importer::new(group_by_label);
                io.read(|file| importer.read(file))?;
                (importer.finish(), io.output)
            }
            Self::Yarn { partition, calculator, cores, io } => {
                let mut importer = yarn::Importer::default();
                io.read(|file| importer.read(file))?;
                let partition = partition.unwrap_or_default();
                let options =
                    yarn::Options { partition, calculator: calculator.map(Into::into), cores };
                (importer.finish(&options)?, io.output)
            }
        };
        print::notes(import.notes);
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
            paths => {
                files::in_folders(paths)?.iter().try_for_each(|path| files::read(path, &mut take))
            }
        }
    }
}
