//! What proto3 JSON allows and pbjson does not: `null` for any field, and `1.0` or `1e2` for an integer.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::parse_quantity;

pub struct NullIsDefault<'a, M>(pub &'a mut M);

impl<'de, M: MapAccess<'de>> NullIsDefault<'_, M> {
    pub fn next_value<T: Deserialize<'de> + Default>(self) -> Result<T, M::Error> {
        Ok(self.0.next_value::<Option<T>>()?.unwrap_or_default())
    }
}

#[derive(Default)]
pub struct Integer<T>(pub T);

impl<'de, T: TryFrom<i64>> Deserialize<'de> for Integer<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Digits(PhantomData)).map(Self)
    }
}

/// A decimal number such as `-1.5e3`, if it is whole.
pub fn whole_number(text: &str) -> Option<i64> {
    text.parse().ok().or_else(|| {
        let sign = if text.parse::<f64>().ok()? < 0.0 { -1 } else { 1 };
        let amount = parse_quantity(text.trim_start_matches('-'), 0).ok()?;
        amount.exact.then_some(sign * amount.rounded_up)
    })
}

struct Digits<T>(PhantomData<T>);

impl<T: TryFrom<i64>> Visitor<'_> for Digits<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a whole number")
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        let kind = std::any::type_name::<T>();
        T::try_from(number)
            .map_err(|_| E::custom(format_args!("{number} is out of the range of {kind}")))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        let not_whole =
            || E::custom(format_args!("{text:?} is not a whole number of at most 64 bits"));
        self.visit_i64(whole_number(text).ok_or_else(not_whole)?)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        match i64::try_from(number) {
            Ok(number) => self.visit_i64(number),
            Err(_) => self.visit_str(&number.to_string()),
        }
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&format!("{number:?}"))
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use prost_types::field_descriptor_proto::{Label, Type};
    use prost_types::{DescriptorProto, FileDescriptorSet};
    use serde::de::DeserializeOwned;
    use serde_json::{Value, from_value, json};

    use crate::{EvaluateRequest, FILE_DESCRIPTOR_SET, PlanRequest, RankRequest};

    /// For each field at any depth, pairs of requests that must read alike.
    fn pairs(all: &[DescriptorProto], name: &str) -> Vec<[Value; 2]> {
        let Some(message) = all.iter().find(|message| message.name() == name) else {
            return Vec::new();
        };
        let mut found = Vec::new();
        for field in &message.field {
            let (key, inner) = (field.name(), field.type_name().rsplit('.').next().unwrap());
            let values = match field.r#type() {
                Type::Message => pairs(all, inner),
                Type::Int32 | Type::Int64 | Type::Uint32 => {
                    [json!(100.0), json!("1e2"), json!("100.0")].map(|odd| [odd, json!(100)]).into()
                }
                _ => Vec::new(),
            };
            let wrap = |value| {
                if field.label() == Label::Repeated {
                    json!({key: [value]})
                } else {
                    json!({key: value})
                }
            };
            found.extend(values.into_iter().map(|pair| pair.map(wrap)));
            found.push([json!({key: null}), json!({})]);
        }
        found
    }

    fn check<T: DeserializeOwned + PartialEq>(name: &str) {
        let files = FileDescriptorSet::decode(FILE_DESCRIPTOR_SET).unwrap().file;
        let file = files.iter().find(|file| file.package() == "schedpolicy.v1").unwrap();
        let pairs = pairs(&file.message_type, name);
        assert!(pairs.len() > 20);
        for [odd, plain] in pairs {
            let read =
                from_value::<T>(odd.clone()).unwrap_or_else(|error| panic!("{odd}: {error}"));
            assert!(read == from_value(plain).unwrap(), "{odd}");
        }
    }

    #[test]
    fn every_field_takes_null_and_every_integer_takes_a_whole_decimal() {
        check::<EvaluateRequest>("EvaluateRequest");
        check::<PlanRequest>("PlanRequest");
        check::<RankRequest>("RankRequest");
    }

    #[test]
    fn what_is_not_whole_or_in_range_is_refused() {
        for limit in [json!(1.5), json!("1e-1"), json!(-1), json!(1e10), json!("4Ki"), json!("NaN")]
        {
            assert!(from_value::<RankRequest>(json!({"limit": limit})).is_err(), "{limit}");
        }
        assert_eq!(super::whole_number("-9.007199254740993e15"), Some(-9_007_199_254_740_993));
    }
}
