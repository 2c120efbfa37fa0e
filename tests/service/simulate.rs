//! `simulate`, as a user runs it.

use serde_json::{Value, json};

use crate::commands::{json_of, run};
use crate::read;

const DAY: &str = "simulate examples/day/before.yaml";
/// Research fills all 32 GPUs for two hours. After one, train asks for its 16.
const JOBS: &str = "id,queue,submitted,duration,gang_size,cpu,gpu
a,research,0,7200,2,1.5,8
b,research,0,7200,2,1.5,8
c,train,3600,1800,2,1.5,8
";

fn queue<'a>(outcome: &'a Value, name: &str) -> &'a Value {
    outcome["queues"].as_array().unwrap().iter().find(|queue| queue["name"] == name).unwrap()
}

#[test]
fn the_figures_are_those_worked_out_by_hand() {
    let both = json_of(&format!("{DAY} examples/day/after.yaml - -o json --until 4h"), JOBS);
    let (before, after) = (&both["clusters"][0], &both["clusters"][1]);
    assert_eq!(
        queue(before, "train")["waitSeconds"],
        json!({"median": 3600, "p95": 3600, "longest": 3600})
    );
    assert_eq!(queue(before, "train")["owed"], 0.25);
    assert_eq!(before["resources"]["gpu"], json!({"allocated": 0.5625, "lost": 0.0}));

    // The victim stops in one round, waits for train, and starts over.
    assert_eq!(queue(after, "train")["waitSeconds"]["longest"], 60);
    let research = queue(after, "research");
    assert_eq!((&research["evictions"], &research["lostSeconds"]), (&json!(1), &json!(3660)));
    assert_eq!(research["resources"][0]["lost"], 16.0 * 3660.0);
    let held = research["resources"][0]["meanHeld"].as_f64().unwrap();
    assert!((held - 16.0 * (7200.0 + 3660.0 + 7200.0) / 14_400.0).abs() < 1e-9, "{held}");
}

#[test]
fn flags_do_what_the_file_would() {
    let figures = |command: &str| {
        json_of(&format!("{command} - -o json"), JOBS)["clusters"][0]["queues"].clone()
    };
    let after = "simulate examples/day/after.yaml";
    assert_eq!(figures(&format!("{DAY} --reservations --grounds guarantee,move")), figures(after));
    assert_eq!(figures(&format!("{after} --grounds none")), figures(DAY));
    let wait =
        |flags: &str| figures(&format!("{after} {flags}"))[2]["waitSeconds"]["longest"].clone();
    assert_eq!([wait("--round 5m"), wait("--min-runtime 90m")], [300, 1860]);
}

#[test]
fn files_as_spreadsheets_save_them_read_alike() {
    let clean = run(&format!("{DAY} -"), JOBS).unwrap();
    let utf16 = |text: &str| {
        [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
    };
    let variants: [Vec<u8>; 7] = [
        format!("\u{feff}{}", JOBS.replace('\n', "\r\n")).into(),
        format!("sep=;\n{}", JOBS.replace(',', ";").replace('.', ",")).into(),
        utf16(&JOBS.replace(',', "\t")),
        format!("Our jobs,,\n\n{},,,\n", JOBS.replace("gang_size", " Gang Size ")).into(),
        JOBS.replace("7200", "2h").replace("3600", "1:00:00").replace(",8\n", ",\"8.0\",\n").into(),
        JOBS.replace(",0,", ",2026-03-01 09:00:00,").replace("3600", "2026-03-01T10:00:00Z").into(),
        JOBS.replace('\n', "\r").into(),
    ];
    for (number, variant) in variants.into_iter().enumerate() {
        assert_eq!(run(&format!("{DAY} -"), variant).as_ref(), Ok(&clean), "variant {number}");
    }
}

#[test]
fn a_bad_cell_gets_its_row_and_column() {
    for (old, new, error) in [
        ("1800", "soon", "row 4, column duration: \"soon\" is not a time"),
        ("\nc,train,3600", "\n\nc,train,-1", "row 5, column submitted: \"-1\" is negative"),
        ("1800", "\"1,800\"", "row 4, column duration: \"1,800\" could have a decimal mark"),
        ("1800,2", "1800,0", "row 4, column gang_size"),
        ("1800,2,1.5,8", "1800,2,1.5,0.5", "row 4, column gpu: \"0.5\" is not a whole number"),
        ("train", "trian", "row 4, column queue: \"trian\" is not a leaf queue"),
        ("\nb,", "\na,", "row 3, column id: \"a\" is in row 2 too"),
        ("duration", "length", "the header has no column duration"),
        ("1800,2,1.5", "1800,2,1,5", "row 4 has 8 cells, and the header 7"),
    ] {
        let message = run(&format!("{DAY} -"), JOBS.replace(old, new)).unwrap_err();
        assert!(message.contains(error), "{message}");
    }
}

#[test]
fn a_job_that_can_never_start_is_named_and_holds_nothing_up() {
    let table =
        run(&format!("{DAY} - --reservations"), format!("{JOBS}huge,train,0,60,1,1,9\n")).unwrap();
    assert!(table.contains("huge  0 of 4 nodes: 4 lack gpu"), "{table}");
}

#[test]
fn the_report_stands_alone_and_keeps_names_as_text() {
    let folder = tempfile::tempdir().unwrap();
    let [cluster, report] = ["cluster.yaml", "report.html"].map(|name| folder.path().join(name));
    let name = "<script>alert(1)</script>";
    std::fs::write(
        &cluster,
        read("examples/day/after.yaml").replace("train", &format!("'{name}'")),
    )
    .unwrap();
    let command = format!("simulate {} - --report", cluster.display());
    run(&format!("{command} {}", report.display()), JOBS.replace("train", name)).unwrap();
    let page = std::fs::read_to_string(report).unwrap();
    assert!(page.contains("&lt;script&gt;alert(1)") && page.matches("<svg").count() == 3);
    assert!(["<script", "src=", "href=", "url("].iter().all(|outside| !page.contains(outside)));
    assert!(
        run(&format!("{command} {}", cluster.display()), JOBS).unwrap_err().contains("overwrite")
    );
}
