//! A document of a file: one object, a list of them, or a bare array.

use std::fmt;

use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::fields::{Metadata, Spec, Status};
use super::item::Item;

#[derive(Default)]
pub struct Document {
    pub items: Vec<Item>,
    /// It is one page of a longer list.
    pub is_cut_short: bool,
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut document = Self::default();
        Reader { kind: "", into: &mut document }.deserialize(deserializer)?;
        Ok(document)
    }
}

struct Reader<'a> {
    /// The API server's lists name the kind once, and not in each item.
    kind: &'a str,
    into: &'a mut Document,
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a Kubernetes object or list")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Reader { kind: self.kind, into: self.into })?.is_some() {}
        Ok(())
    }

    /// Nodes and pods, which are nearly all of a dump, are read straight into their fields.
    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let (mut kind, mut is_list) = (self.kind.to_owned(), false);
        let (mut metadata, mut spec, mut status) =
            (Metadata::default(), Spec::default(), Status::default());
        // What comes before the kind is known, and all of other kinds.
        let mut loose = Map::new();
        while let Some(key) = fields.next_key::<String>()? {
            let is_direct = ["Node", "Pod"].contains(&kind.as_str()) && loose.is_empty();
            match key.as_str() {
                "kind" => kind = fields.next_value()?,
                "items" => {
                    is_list = true;
                    let kind = kind.strip_suffix("List").unwrap_or("");
                    fields.next_value_seed(Reader { kind, into: self.into })?;
                }
                "apiVersion" => {
                    let version: Value = fields.next_value()?;
                    loose.extend((version != "v1").then_some((key, version)));
                }
                "metadata" if is_direct => metadata = fields.next_value()?,
                "spec" if is_direct => spec = fields.next_value::<Option<_>>()?.unwrap_or_default(),
                "status" if is_direct => {
                    status = fields.next_value::<Option<_>>()?.unwrap_or_default()
                }
                _ if is_direct => drop(fields.next_value::<IgnoredAny>()?),
                _ if key == "metadata"
                    || kind.is_empty()
                    || !loose.is_empty() && ["Node", "Pod"].contains(&kind.as_str())
                    || Item::is_read(&kind) =>
                {
                    loose.insert(key, fields.next_value()?);
                }
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        let loose = Value::Object(loose);
        if is_list || kind.ends_with("List") {
            self.into.is_cut_short |=
                loose["metadata"]["continue"].as_str().is_some_and(|token| !token.is_empty());
            return Ok(());
        }
        let item = match kind.as_str() {
            "Node" | "Pod" if loose == Value::Object(Map::new()) => {
                Item::node_or_pod(&kind, metadata, spec, status)
            }
            _ => Item::read(&kind, &loose),
        };
        self.into.items.push(item.map_err(A::Error::custom)?);
        Ok(())
    }
}
