//! Numbers, amounts, times and requirements as people type them. Each error ends a sentence about the cell.

use schedpolicy_api::{self as api, label_requirement::Operator, parse_quantity};

pub struct Cell<'a> {
    pub text: &'a str,
    pub may_have_decimal_comma: bool,
}

impl Cell<'_> {
    /// With a point for its decimals, and no spaces.
    fn plain_number(&self) -> Result<String, String> {
        let text: String = self.text.chars().filter(|c| !c.is_whitespace()).collect();
        let Some((whole, rest)) = text.split_once([',', '.']) else { return Ok(text) };
        let is_like_thousands = rest.chars().take_while(char::is_ascii_digit).count() == 3
            && (1..=3).contains(&whole.len())
            && !whole.starts_with('0');
        let is_ambiguous =
            if self.may_have_decimal_comma { is_like_thousands } else { text.contains(',') };
        if is_ambiguous {
            return Err("could have a decimal mark or a thousands separator: write it without \
                        separators, and with a point and other than three digits for decimals"
                .into());
        }
        Ok(text.replace(',', "."))
    }

    /// In units of 10^-`decimals`.
    pub fn amount(&self, decimals: u8) -> Result<i64, String> {
        match parse_quantity(&self.plain_number()?, decimals).map_err(|error| error.to_string())? {
            amount if amount.exact => Ok(amount.rounded_up),
            _ if decimals > 0 => Err("is finer than a thousandth".into()),
            _ => Err("is not a whole number: use the unit of the cluster file".into()),
        }
    }

    pub fn bytes(&self) -> Result<i64, String> {
        if self.text.ends_with('m') {
            return Err("means thousandths of a byte: write Mi or M for megabytes".into());
        }
        let amount = parse_quantity(&self.plain_number()?, 0).map_err(|error| error.to_string())?;
        Ok(amount.rounded_up)
    }

    pub fn whole<T: TryFrom<i64>>(&self) -> Result<T, String> {
        let number =
            self.plain_number()?.parse::<f64>().ok().filter(|number| number.fract() == 0.0);
        T::try_from(number.ok_or("is not a whole number")? as i64)
            .map_err(|_| "is out of range".into())
    }

    pub fn yes_or_no(&self) -> Result<bool, String> {
        match self.text.to_lowercase().as_str() {
            "yes" | "true" | "1" => Ok(true),
            "no" | "false" | "0" => Ok(false),
            _ => Err("is not yes or no".into()),
        }
    }

    /// `5400`, `90m`, `1h 30m` or `1:30:00`. A part of a second counts as one.
    pub fn seconds(&self) -> Result<u64, String> {
        const CENTURIES: f64 = 1e11;
        let parts: Vec<_> = self.text.split(':').map(str::parse::<u32>).collect();
        let seconds = match parts[..] {
            [Ok(hours), Ok(minutes @ ..60), Ok(seconds @ ..60)] => {
                f64::from(hours) * 3600.0 + f64::from(minutes * 60 + seconds)
            }
            [Ok(_), Ok(_)] => return Err("could be hours or minutes: write it as 1:30:00".into()),
            _ => {
                match (self.plain_number()?.parse::<f64>(), humantime::parse_duration(self.text)) {
                    (Ok(seconds), _) => seconds,
                    (_, Ok(duration)) => duration.as_secs_f64(),
                    _ => f64::NAN,
                }
            }
        };
        match seconds {
            ..0.0 => Err("is negative".into()),
            ..CENTURIES => Ok(seconds.ceil() as u64),
            CENTURIES.. => Err("is too large for a number of seconds".into()),
            _ => Err("is not a time such as 5400, 90m or 1:30:00".into()),
        }
    }

    /// `model=T4|G2; zone!=a; ssd; !spot`.
    pub fn requirements(&self) -> Result<Vec<api::LabelRequirement>, String> {
        let requirement = |text: &str| {
            let (key, operator, values) = match (text.split_once("!="), text.split_once('=')) {
                (Some((key, values)), _) => (key, Operator::NotIn, Some(values)),
                (_, Some((key, values))) => {
                    (key, Operator::In, Some(values.trim_start_matches('=')))
                }
                _ => text.strip_prefix('!').map_or((text, Operator::Exists, None), |key| {
                    (key, Operator::DoesNotExist, None)
                }),
            };
            let values: Vec<String> = values
                .iter()
                .flat_map(|all| all.split('|'))
                .map(|value| value.trim().into())
                .collect();
            let is_name = !key.trim().is_empty() && !key.trim().contains([' ', '|']);
            (is_name && !values.contains(&String::new()))
                .then(|| api::LabelRequirement {
                    key: key.trim().into(),
                    operator: operator.into(),
                    values,
                })
                .ok_or_else(|| "is not a requirement such as model=T4|G2 or zone!=a".to_owned())
        };
        self.text
            .split([';', ','])
            .map(str::trim)
            .filter(|text| !text.is_empty())
            .map(requirement)
            .collect()
    }
}
