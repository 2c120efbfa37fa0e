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
        ("1800", "", "row 4, column duration: \"\" is empty"),
        ("gang_size", "open_ended", "row 2, column open_ended: \"2\" is not yes or no"),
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

fn replay(cluster: &str, flags: &str, jobs: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("cluster.yaml");
    std::fs::write(&file, cluster).unwrap();
    let command = format!("simulate {} - -o json {flags}", file.display());
    json_of(command.trim_end(), jobs)["clusters"][0].take()
}

/// In the order of submission.
fn each_job(outcome: &Value, figure: &str) -> Value {
    outcome["jobs"].as_array().unwrap().iter().map(|job| job[figure].clone()).collect()
}

#[test]
fn limits_and_guarantees_follow_the_size_of_the_cluster() {
    let sized = read("tests/inputs/plan/sized.yaml");
    let jobs = read("tests/inputs/plan/sized.csv");
    assert_eq!(each_job(&replay(&sized, "", &jobs), "waitSeconds"), json!([0, 0]));

    let three = format!("{}\nq,0,100,4", jobs.trim_end());
    assert_eq!(each_job(&replay(&sized, "", &three), "waitSeconds"), json!([0, 0, 120]));

    // A draining node counts as far as it is allocated, so the maximum is 8 and not 5.
    let draining = "{name: b, state: NODE_STATE_DRAINING, allocated: {cpu: 6},";
    let outcome = replay(&sized.replace("{name: b,", draining), "", &jobs);
    assert_eq!(each_job(&outcome, "waitSeconds"), json!([0, 0]));

    // The third job waits for a node, within the guarantee of 18 and beyond the stated 9.
    let guaranteed = sized.replace("maximum: {cpu: 5}", "guaranteed: {cpu: 9}");
    let outcome = replay(&guaranteed, "--until 240s", &three.replace(",4", ",6"));
    assert_eq!(queue(&outcome, "q")["resources"][0]["guaranteed"], 18_000);
    assert_eq!(queue(&outcome, "q")["owed"], 0.5);
}

#[test]
fn a_job_larger_than_the_guarantee_leaves_its_queue_below_but_not_owed() {
    let larger = JOBS.replace("c,train,3600,1800,2", "c,train,3600,1800,3");
    let outcome = &json_of(&format!("{DAY} - -o json --until 4h"), &larger)["clusters"][0];
    assert_eq!(queue(outcome, "train")["owed"], 0.0);
    assert_eq!(queue(outcome, "train")["below"], 0.25);
}

const ONE_NODE: &str = "cluster: {nodes: [{name: a, capacity: {gpu: 4}}]}";

#[test]
fn a_job_that_never_preempts_waits() {
    for (cell, wait) in [("", 60), ("no", 60), ("Yes", 540)] {
        let jobs =
            format!("submitted,duration,gpu,priority,never_preempts\n0,600,4,0,\n60,60,4,9,{cell}");
        let outcome = replay(ONE_NODE, "--grounds priority", &jobs);
        assert_eq!(each_job(&outcome, "waitSeconds"), json!([0, wait]), "{cell}");
    }
}

#[test]
fn evictions_are_counted_so_that_equal_victims_take_turns() {
    let jobs = "submitted,duration,gpu,priority\n0,9h,2,0\n0,9h,2,0\n1h,60,2,9\n2h,60,2,9";
    let outcome = replay(ONE_NODE, "--grounds priority", jobs);
    assert_eq!(each_job(&outcome, "evictions"), json!([1, 1, 0, 0]));
}

/// The second job needs the room of the first, and the third fits beside the first.
fn waits_behind(duration: &str, open_ended: &str) -> Value {
    let jobs = format!(
        "submitted,duration,gpu,priority,open_ended\n0,{duration},1,0,{open_ended}\n60,60,4,9,\n120,60,1,0,"
    );
    each_job(&replay(ONE_NODE, "--reservations", &jobs), "waitSeconds")
}

#[test]
fn nothing_waits_for_the_room_of_an_open_ended_job() {
    assert_eq!(waits_behind("1h", "no"), json!([0, 3540, 3540]));
    assert_eq!(waits_behind("1h", "yes"), json!([0, 3540, 0]));
    assert_eq!(waits_behind("", "yes"), json!([0, null, 0]));
}

#[test]
fn a_quiet_replay_wakes_when_a_pause_begins_and_when_it_ends() {
    const HOUR: u64 = 3600;
    assert_eq!(waits_behind("30h", "no")[2], 4 * HOUR - 60);

    // It pauses from 4h to 8h, and again from 16h. Had the replay slept through the end of the
    // first pause, the second would begin later.
    let jobs = "submitted,duration,gpu,priority\n0,30h,1,0\n60,60,4,9\n10h,60,1,0";
    let outcome = replay(ONE_NODE, "--reservations", jobs);
    assert_eq!(each_job(&outcome, "waitSeconds")[2], 6 * HOUR + 60);
}

#[test]
fn a_replay_ends_though_a_reservation_waits_for_room_that_never_comes() {
    let cluster = "cluster: {nodes: [{name: a, capacity: {gpu: 4}, allocated: {gpu: 1}}]}";
    let jobs = "submitted,duration,gpu,priority\n0,60,4,9\n0,60,1,0";
    let outcome = replay(cluster, "--reservations", jobs);
    assert_eq!(each_job(&outcome, "waitSeconds"), json!([null, 4 * 3600]));
    assert!(outcome["untilSeconds"].as_u64().unwrap() < 24 * 3600, "{outcome}");
}
