//! The CSV files of Alibaba's openb trace (Weng et al., USENIX ATC 2023).

use std::path::Path;

pub struct Machine {
    pub cpu: i64,
    pub memory: i64,
    pub gpus: usize,
    pub model: String,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Pod {
    pub cpu: i64,
    pub memory: i64,
    /// In thousandths.
    pub gpu: i64,
    /// Empty: any.
    pub models: Vec<String>,
}

fn rows<T>(file: &Path, read: impl Fn([i64; 3], &[&str]) -> T) -> Vec<T> {
    let text = std::fs::read_to_string(file).unwrap();
    let row = |line: &str| {
        let cells: Vec<_> = line.split(',').collect();
        let [cpu, mebibytes, gpus] = [1, 2, 3].map(|column| cells[column].parse::<i64>().unwrap());
        read([cpu, mebibytes << 20, gpus], &cells[4..])
    };
    text.lines().skip(1).map(row).collect()
}

pub fn machines(folder: &Path) -> Vec<Machine> {
    rows(&folder.join("openb_node_list_all_node.csv"), |[cpu, memory, gpus], rest| Machine {
        cpu,
        memory,
        gpus: gpus as usize,
        model: rest[0].into(),
    })
}

pub fn pods(folder: &Path, list: &str) -> Vec<Pod> {
    rows(&folder.join(format!("openb_pod_list_{list}.csv")), |[cpu, memory, gpus], rest| {
        let models = rest.get(1).into_iter().flat_map(|models| models.split_terminator('|'));
        Pod {
            cpu,
            memory,
            gpu: gpus * rest[0].parse::<i64>().unwrap(),
            models: models.map(Into::into).collect(),
        }
    })
}
