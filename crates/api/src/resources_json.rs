//! `Resources` and `ResourceCaps` in JSON and YAML. They are written as proto3 JSON, and read from
//! that or from what people type: `{memory: 4Gi, cpu: 500m, nvidia.com/gpu: 1}`.

use std::{collections::BTreeMap, fmt, mem::replace};

use serde::de::{self, DeserializeSeed, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::json::whole_number;
use crate::{CPU, MEMORY, QuantityError, ResourceCaps, Resources, parse_quantity};

impl Serialize for ResourceCaps {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        write(serializer, self.memory_bytes, self.cpu_millis, &self.extended)
    }
}

impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let non_zero = |amount| (amount != 0).then_some(amount);
        write(serializer, non_zero(self.memory_bytes), non_zero(self.cpu_millis), &self.extended)
    }
}

fn write<S: Serializer>(
    serializer: S,
    memory: Option<i64>,
    cpu: Option<i64>,
    extended: &BTreeMap<String, i64>,
) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(None)?;
    for (field, amount) in [("memoryBytes", memory), ("cpuMillis", cpu)] {
        if let Some(amount) = amount {
            map.serialize_entry(field, &amount.to_string())?;
        }
    }
    if !extended.is_empty() {
        let texts: BTreeMap<_, _> =
            extended.iter().map(|(name, n)| (name, n.to_string())).collect();
        map.serialize_entry("extended", &texts)?;
    }
    map.end()
}

impl<'de> Deserialize<'de> for ResourceCaps {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields)
    }
}

impl<'de> Deserialize<'de> for Resources {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let ResourceCaps { memory_bytes, cpu_millis, extended } =
            Deserialize::deserialize(deserializer)?;
        Ok(Self {
            memory_bytes: memory_bytes.unwrap_or(0),
            cpu_millis: cpu_millis.unwrap_or(0),
            extended,
        })
    }
}

enum Field {
    Memory(Unit),
    Cpu(Unit),
    Extended,
    Named(String),
}

impl<'de> Deserialize<'de> for Field {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_identifier(FieldName)
    }
}

struct FieldName;

impl Visitor<'_> for FieldName {
    type Value = Field;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a resource's name")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<Field, E> {
        Ok(match name {
            "memoryBytes" | "memory_bytes" => Field::Memory(Unit::Whole),
            "cpuMillis" | "cpu_millis" => Field::Cpu(Unit::Whole),
            MEMORY => Field::Memory(Unit::Bytes),
            CPU => Field::Cpu(Unit::Cores),
            "extended" => Field::Extended,
            // Any other bare word could be a misspelt "memory" or "cpu".
            "gpu" | "tpu" | "fpga" | "pods" | "ephemeral-storage" => Field::Named(name.into()),
            _ if name.contains('/') || name.starts_with("hugepages-") => Field::Named(name.into()),
            _ => {
                return Err(E::custom(format_args!(
                    "unknown field {name:?}: expected memory, cpu, gpu or a name with a domain, \
                     such as nvidia.com/gpu; other resources go under `extended`"
                )));
            }
        })
    }
}

struct Fields;

impl<'de> Visitor<'de> for Fields {
    type Value = ResourceCaps;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("resources, such as {memory: 4Gi, cpu: 500m}")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<ResourceCaps, M::Error> {
        let mut caps = ResourceCaps::default();
        while let Some(field) = map.next_key()? {
            match field {
                Field::Memory(unit) => {
                    once(MEMORY, replace(&mut caps.memory_bytes, map.next_value_seed(unit)?))?
                }
                Field::Cpu(unit) => {
                    once(CPU, replace(&mut caps.cpu_millis, map.next_value_seed(unit)?))?
                }
                Field::Extended => map.next_value_seed(Extended(&mut caps.extended))?,
                Field::Named(name) => Extended(&mut caps.extended).read(name, &mut map)?,
            }
        }
        Ok(caps)
    }
}

fn once<E: de::Error>(name: &str, earlier: Option<i64>) -> Result<(), E> {
    earlier.map_or(Ok(()), |_| Err(E::custom(format_args!("{name:?} is given twice"))))
}

struct Extended<'a>(&'a mut BTreeMap<String, i64>);

impl Extended<'_> {
    fn read<'de, M: MapAccess<'de>>(&mut self, name: String, map: &mut M) -> Result<(), M::Error> {
        let amount = map.next_value_seed(Unit::Whole)?;
        let amount =
            amount.ok_or_else(|| de::Error::custom(format_args!("{name:?} has no amount")))?;
        once(&name, self.0.insert(name.clone(), amount))
    }
}

impl<'de> DeserializeSeed<'de> for Extended<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for Extended<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a map of resource names to amounts")
    }

    fn visit_none<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<(), M::Error> {
        while let Some(name) = map.next_key()? {
            self.read(name, &mut map)?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Whole,
    Bytes,
    Cores,
}

impl<'de> DeserializeSeed<'de> for Unit {
    type Value = Option<i64>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Option<i64>, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl Visitor<'_> for Unit {
    type Value = Option<i64>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an amount, such as 4Gi, 500m or 2")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Option<i64>, E> {
        Ok(None)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Option<i64>, E> {
        let refuse =
            |problem: &dyn fmt::Display| Err(E::custom(format_args!("{text:?} {problem}")));
        match parse_quantity(text, if self == Self::Cores { 3 } else { 0 }) {
            Ok(_) if self == Self::Bytes && text.ends_with('m') => {
                refuse(&"means thousandths of a byte: write Mi or M for megabytes")
            }
            // A part of a byte, as in 1.1Gi, is too small to mean anything.
            Ok(amount) if amount.exact || self == Self::Bytes => Ok(Some(amount.rounded_up)),
            Ok(_) if self == Self::Cores => refuse(&"is finer than a thousandth of a core"),
            Ok(_) => refuse(&"is not a whole number: count this resource in a smaller unit"),
            // Proto3 JSON allows it; validation refuses it, with its path.
            Err(QuantityError::Negative) if self == Self::Whole => {
                whole_number(text).map_or_else(|| refuse(&QuantityError::Negative), |n| Ok(Some(n)))
            }
            Err(error) => refuse(&error),
        }
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Option<i64>, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Option<i64>, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Option<i64>, E> {
        self.visit_str(&format!("{number:?}"))
    }
}
