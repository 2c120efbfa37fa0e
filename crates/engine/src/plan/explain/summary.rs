//! Pending causes in words.

use schedpolicy_api::{self as api, Reason};

use crate::constraints::Refusal;

pub const PAUSED: &str = "its reservation gained nothing for long, and is paused";

/// "0 of 1,523 nodes: 1,213 lack cpu, 300 lack gpu, 10 blacklisted".
pub fn of_nodes(counts: &[api::NodeCount]) -> String {
    let total: u32 = counts.iter().map(|nodes| nodes.count).sum();
    let mut summary = String::with_capacity(24 + 24 * counts.len());
    summary += "0 of ";
    push_grouped(&mut summary, total as usize);
    summary += if total == 1 { " node" } else { " nodes" };
    for (index, nodes) in counts.iter().enumerate() {
        summary += if index == 0 { ": " } else { ", " };
        push_grouped(&mut summary, nodes.count as usize);
        summary += match (nodes.reason(), nodes.count) {
            (Reason::DoesNotFit, 1) => " lacks ",
            (Reason::DoesNotFit, _) => " lack ",
            (Reason::LabelMismatch, 1) => " fails the requirement on ",
            (Reason::LabelMismatch, _) => " fail the requirement on ",
            (Reason::UntoleratedTaint, _) => " tainted with ",
            (Reason::NodeExcluded, _) => " excluded",
            (Reason::Blacklisted, _) => " blacklisted",
            (Reason::NodeFailing, _) => " failing",
            (Reason::LocalityRequired, _) => " outside its strict locality",
            (Reason::WaitingForLocality, _) => " passed over for locality",
            (Reason::BehindPriority, _) => " kept for a request of smaller rank",
            _ => " unavailable",
        };
        summary += &nodes.subject;
    }
    summary
}

/// What a container is refused for, as the end of a sentence about it.
pub fn of_refusal(Refusal { reason, subject }: Refusal) -> String {
    match reason {
        Reason::OverQueueMaximum => format!("would be over the maximum of queue {subject}"),
        Reason::OverMasterLimit => format!("would be over the master limit of queue {subject}"),
        Reason::OverUserLimit => format!("would be over its user's limit in queue {subject}"),
        Reason::UnmodelledConstraint => format!("has a constraint that is not modelled: {subject}"),
        Reason::DoesNotFit => format!("is waiting for room: too little {subject} is free"),
        _ => format!("is refused by its node: {} {subject}", reason.as_str_name()),
    }
}

pub fn of_reserved_room(holder: &str) -> String {
    format!("the room that is free is reserved for {holder}")
}

pub fn of_passed_guarantee(queue: &str, resource: &str) -> String {
    format!("it would take {queue} past its guarantee of {resource}")
}

pub fn of_promise(containers: u32) -> String {
    let mut summary = String::from("room is being vacated for ");
    push_grouped(&mut summary, containers as usize);
    summary + if containers == 1 { " container" } else { " containers" }
}

/// "2 of 3 containers found a node; the next, of worker, is waiting for room, with 0 of 4 nodes: ...".
pub fn of_gang(placed: usize, size: usize, next: &str, cause: &str) -> String {
    let mut summary = String::new();
    push_grouped(&mut summary, placed);
    summary += " of ";
    push_grouped(&mut summary, size);
    summary + &format!(" containers found a node; the next, of {next}, {cause}")
}

/// 1523 as "1,523".
fn push_grouped(text: &mut String, number: usize) {
    let digits = number.checked_ilog10().unwrap_or(0) + 1;
    for position in (0..digits).rev() {
        text.push(char::from(b'0' + (number / 10_usize.pow(position) % 10) as u8));
        if position > 0 && position % 3 == 0 {
            text.push(',');
        }
    }
}
