#![allow(clippy::unwrap_used)]

mod kubernetes;
mod request_files;
mod yarn;

use schedpolicy_api::{EvaluateRequest, PlanRequest, PlanResponse};

/// A file below the project's `tests`.
fn read(path: &str) -> String {
    std::fs::read_to_string(format!("{}/../../tests/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn plan(import: &schedpolicy_import::Import) -> PlanResponse {
    let EvaluateRequest { cluster, candidates, policy, calculator, .. } = import.request.clone();
    let request = PlanRequest { cluster, candidates, policy, calculator, ..Default::default() };
    schedpolicy_engine::Engine::default().plan(&request).unwrap()
}

/// The same text as editors and shells save it.
fn encodings(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect();
    vec![
        text.replace('\n', "\r\n").into(),
        format!("\n\n{text}\n").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        windows.into(),
    ]
}

/// A message from its JSON form, in which resources may be written as people type them.
macro_rules! message {
    ($($json:tt)+) => { serde_json::from_value(serde_json::json!($($json)+)).unwrap() };
}
use message;
