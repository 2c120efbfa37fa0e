use serde_json::{Value, json};

use crate::{engine, message};

fn warnings(queues: Value) -> Vec<String> {
    let request = json!({"cluster": {"nodes": [{"name": "n", "capacity": {"cpu": 8, "gpu": 8}}], "queues": queues}});
    let warnings = engine().plan(&message!(request)).unwrap().warnings;
    assert_eq!(engine().evaluate(&message!(request)).unwrap().warnings, warnings);
    warnings
}

#[test]
fn guarantees_that_can_be_honoured_get_no_warning() {
    let queues = json!([
        {"name": "p", "guaranteed": {"gpu": 4}, "maximum": {"gpu": 4}},
        {"name": "a", "parent": "p", "guaranteed": {"gpu": 4}},
        {"name": "r"},
        {"name": "b", "parent": "r", "guaranteed": {"gpu": 4, "cpu": 8}},
    ]);
    assert_eq!(warnings(queues), [""; 0]);
}

#[test]
fn each_doubtful_setting_is_named() {
    let child = |name, gpus| json!({"name": name, "parent": "p", "guaranteed": {"gpu": gpus}});
    for (queues, expected) in [
        (
            json!([{"name": "q", "guaranteed": {"extended": {"gpus": 1}}}]),
            r#"cluster.queues["q"].guaranteed.extended["gpus"]: nothing has this resource or asks for it"#,
        ),
        (
            json!([{"name": "q", "userLimits": [{"user": "ann", "maximum": {"memory": 1}}]}]),
            r#"cluster.queues["q"].user_limits["ann"].maximum.memory_bytes: nothing has this resource or asks for it"#,
        ),
        (
            json!([{"name": "q", "guaranteed": {"cpu": 2}, "maximum": {"cpu": 1}}]),
            r#"cluster.queues["q"].guaranteed.cpu_millis: 2000 is above the maximum, 1000"#,
        ),
        (
            json!([{"name": "p"}, child("a", 5), {"name": "q", "guaranteed": {"gpu": 4}}]),
            r#"cluster.queues[*].guaranteed.extended["gpu"]: the guarantees add up to 9, and the cluster has 8"#,
        ),
        (
            json!([{"name": "p", "guaranteed": {"gpu": 4}}, child("a", 3), child("b", 2)]),
            r#"cluster.queues["p"].guaranteed.extended["gpu"]: 4 cannot honour the guarantees below, which add up to 5"#,
        ),
        (
            json!([{"name": "p", "maximum": {"gpu": 4}}, child("a", 3), child("b", 2)]),
            r#"cluster.queues["p"].maximum.extended["gpu"]: 4 cannot honour the guarantees below, which add up to 5"#,
        ),
    ] {
        assert_eq!(warnings(queues), [expected]);
    }
}
