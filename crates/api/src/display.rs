//! Amounts rounded for reading.

use std::fmt;

use crate::{CPU, MEMORY, Pending, Reason, Resources};

/// "1.5Gi" of memory, "2" or "500m" of cpu.
pub fn display_amount(resource: &str, amount: i64) -> String {
    let short =
        |number: f64| format!("{number:.2}").trim_end_matches('0').trim_end_matches('.').to_owned();
    match resource {
        _ if resource == MEMORY
            || resource == "ephemeral-storage"
            || resource.starts_with("hugepages-") =>
        {
            let power = amount.max(1).ilog2() / 10;
            let suffix = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power as usize];
            format!("{}{suffix}", short(amount as f64 / (1_u64 << (10 * power)) as f64))
        }
        CPU if amount < 1000 && amount != 0 => format!("{amount}m"),
        CPU => short(amount as f64 / 1000.0),
        _ => amount.to_string(),
    }
}

/// "memory 1.5Gi, cpu 2", or "-" for nothing.
impl fmt::Display for Resources {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let held = self.amounts().filter(|&(_, amount)| amount != 0);
        let amounts: Vec<_> =
            held.map(|(name, amount)| format!("{name} {}", display_amount(name, amount))).collect();
        formatter.write_str(&if amounts.is_empty() { "-".into() } else { amounts.join(", ") })
    }
}

/// `REASON_DOES_NOT_FIT` as "does not fit".
pub fn enum_words(name: &str) -> String {
    name.split('_').skip(1).collect::<Vec<_>>().join(" ").to_lowercase()
}

impl Reason {
    /// "over queue maximum: ml". It takes a number, since a newer server may know more reasons.
    pub fn describe(number: i32, subject: &str) -> String {
        let reason = Self::try_from(number)
            .map_or_else(|_| format!("reason {number}"), |reason| enum_words(reason.as_str_name()));
        if subject.is_empty() { reason } else { format!("{reason}: {subject}") }
    }
}

/// Why it waits.
impl fmt::Display for Pending {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let reason = Reason::describe(self.reason, &self.subject);
        match self.reason() {
            // Whether it could ever fit is not known.
            Reason::UnmodelledConstraint => return formatter.write_str(&reason),
            _ if self.summary.is_empty() => formatter.write_str(&reason)?,
            Reason::NoEligibleNode => formatter.write_str(&self.summary)?,
            // A gang's summary also says whether it could ever fit.
            _ => return write!(formatter, "{reason}; {}", self.summary),
        }
        formatter.write_str(if self.never_fits {
            "; it would not fit even the emptied cluster"
        } else {
            ""
        })
    }
}
