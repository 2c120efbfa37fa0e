use schedpolicy_api::*;

use super::{Amounts, amounts, get};

/// Replaces `sized_for` with the settings that it comes to at this capacity.
pub fn scale(queue: &mut Queue, capacity: &Amounts) {
    let sized_for = amounts(&queue.sized_for.take());
    let scaled = |name: &str, amount: i64| match get(&sized_for, name) {
        0 => amount,
        size => (i128::from(amount) * get(capacity, name) / size).try_into().unwrap(),
    };
    if let Some(guaranteed) = &mut queue.guaranteed {
        *guaranteed =
            guaranteed.amounts().map(|(name, amount)| (name, scaled(name, amount))).collect();
    }
    let of_users = queue.user_limits.iter_mut().map(|limit| &mut limit.maximum);
    for caps in of_users.chain([&mut queue.maximum, &mut queue.master_maximum]).flatten() {
        caps.memory_bytes = caps.memory_bytes.map(|cap| scaled("memory", cap));
        caps.cpu_millis = caps.cpu_millis.map(|cap| scaled("cpu", cap));
        caps.extended.iter_mut().for_each(|(name, cap)| *cap = scaled(name, *cap));
    }
}
