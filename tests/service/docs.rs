//! The reference pages are generated from the contract and the flags. To rewrite them:
//!
//!     SCHEDPOLICY_WRITE_DOCS=1 cargo test --test service docs

use std::fmt::Write;

use prost::Message;
use prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto,
    FileDescriptorSet, field_descriptor_proto::Label,
};

use crate::read;
use crate::support::{ROOT, Server, schedpolicy};

const MARK: &str = "<!-- Generated below this line by tests/service/docs.rs. -->\n";

fn check(page: &str, generated: &str) {
    let current = read(page);
    let expected = format!("{}{MARK}{generated}", current.split_once(MARK).unwrap().0);
    if std::env::var_os("SCHEDPOLICY_WRITE_DOCS").is_some() {
        return std::fs::write(format!("{ROOT}/{page}"), expected).unwrap();
    }
    assert!(current == expected, "{page} is out of date: see tests/service/docs.rs");
}

/// Tables of the flags under the headings that `wanted` accepts.
fn flags(command: &str, wanted: impl Fn(&str) -> bool) -> String {
    let help = schedpolicy().args(command.split(' ')).arg("--help").output().unwrap().stdout;
    let help = String::from_utf8(help).unwrap();
    let mut entries: Vec<(&str, &str, String)> = Vec::new();
    let mut heading = "";
    for line in help.lines() {
        match line.len() - line.trim_start().len() {
            0 if line.ends_with(':') => heading = line.trim_end_matches(':'),
            2..=6 => {
                let (flag, text) = line.trim().split_once("  ").unwrap_or((line.trim(), ""));
                entries.push((heading, flag, format!("{} ", text.trim()).trim_start().to_owned()));
            }
            7.. => entries.last_mut().unwrap().2 += &format!("{} ", line.trim()),
            _ => {}
        }
    }
    entries.retain(|(heading, flag, _)| {
        wanted(heading) && flag.contains("--") && !flag.ends_with("--help")
    });
    let mut table =
        "\n| Flag | Variable | Default | Meaning |\n| --- | --- | --- | --- |\n".to_owned();
    for (_, flag, text) in entries {
        let tag = |name: &str| {
            text.split_once(&format!("[{name}: "))
                .map_or("", |(_, rest)| rest.split([']', '=']).next().unwrap())
        };
        assert!(tag("env").starts_with("SCHEDPOLICY_"), "{flag} has no environment variable");
        writeln!(
            table,
            "| `{flag}` | `{}` | {} | {} |",
            tag("env"),
            tag("default"),
            text.split('[').next().unwrap().trim()
        )
        .unwrap();
    }
    table
}

#[test]
fn configuration() {
    let mut page = String::new();
    for command in [
        "serve",
        "eval",
        "plan",
        "why",
        "shares",
        "what-if",
        "compare",
        "simulate",
        "verify",
        "import kubernetes",
        "import yarn",
    ] {
        let table = flags(command, |heading| !heading.ends_with("limits"));
        // A flag that several commands share stands under the first.
        let is_new = |row: &&str| !row.starts_with("| `") || !page.contains(*row);
        let rows: Vec<_> = table.lines().filter(is_new).collect();
        let section = format!("\n## `{command}`\n{}\n", rows.join("\n"));
        page.extend((rows.len() > 3).then_some(section));
    }
    check("docs/configuration.md", &page);
}

#[test]
fn limits() {
    let section =
        |title: &str| format!("\n## {title}\n{}", flags("serve", |heading| heading == title));
    check("docs/limits.md", &(section("Request limits") + &section("Server limits")));
}

#[test]
fn every_metric_is_documented() {
    let (metrics, page) = (Server::start(&[]).get("/metrics"), read("docs/operations.md"));
    let names: Vec<_> = metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
        .collect();
    assert!(!names.is_empty());
    names
        .into_iter()
        .for_each(|name| assert!(page.contains(name), "{name} is not in docs/operations.md"));
}

#[test]
fn api() {
    let files = FileDescriptorSet::decode(schedpolicy_api::FILE_DESCRIPTOR_SET).unwrap().file;
    let file = files.iter().find(|file| file.package() == "schedpolicy.v1").unwrap();
    let mut page = Reference { file, text: String::new() };
    page.heading("PolicyService", &[6, 0], "Method | Request | Response | Meaning");
    for (index, method) in (0..).zip(&file.service[0].method) {
        page.row(
            &format!(
                "`{}` | {} | {}",
                method.name(),
                link(method.input_type()),
                link(method.output_type())
            ),
            &[6, 0, 2, index],
        );
    }
    (0..).zip(&file.message_type).for_each(|(index, message)| page.message(message, &[4, index]));
    (0..).zip(&file.enum_type).for_each(|(index, values)| page.enumeration(values, &[5, index]));
    check("docs/api.md", &page.text);
}

/// Paths are those of `SourceCodeInfo`: field numbers of the descriptors, and indexes.
struct Reference<'a> {
    file: &'a FileDescriptorProto,
    text: String,
}

impl Reference<'_> {
    fn comment(&self, path: &[i32]) -> String {
        let location = self
            .file
            .source_code_info
            .iter()
            .flat_map(|info| &info.location)
            .find(|location| location.path == path);
        location.unwrap().leading_comments().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    fn heading(&mut self, name: &str, path: &[i32], columns: &str) {
        let comment = Some(self.comment(path))
            .filter(|comment| !comment.is_empty())
            .map_or(String::new(), |comment| comment + "\n\n");
        write!(
            self.text,
            "\n## {name}\n\n{comment}| {columns} |\n|{}\n",
            " --- |".repeat(columns.split('|').count())
        )
        .unwrap();
    }

    fn row(&mut self, cells: &str, path: &[i32]) {
        writeln!(self.text, "| {cells} | {} |", self.comment(path)).unwrap();
    }

    fn message(&mut self, message: &DescriptorProto, path: &[i32]) {
        self.heading(message.name(), path, "Field | Number | Type | Meaning");
        for (index, field) in (0..).zip(&message.field) {
            let entry =
                message.nested_type.iter().find(|entry| field.type_name().ends_with(entry.name()));
            let kind = match entry {
                Some(entry) => {
                    format!("map of {} to {}", kind(&entry.field[0]), kind(&entry.field[1]))
                }
                None if field.label() == Label::Repeated => format!("repeated {}", kind(field)),
                None if field.proto3_optional() => format!("optional {}", kind(field)),
                None => kind(field),
            };
            self.row(
                &format!("`{}` | {} | {kind}", field.name(), field.number()),
                &[path, &[2, index]].concat(),
            );
        }
        (0..)
            .zip(&message.enum_type)
            .for_each(|(index, values)| self.enumeration(values, &[path, &[4, index]].concat()));
    }

    fn enumeration(&mut self, values: &EnumDescriptorProto, path: &[i32]) {
        self.heading(values.name(), path, "Value | Number | Meaning");
        for (index, value) in (0..).zip(&values.value) {
            self.row(
                &format!("`{}` | {}", value.name(), value.number()),
                &[path, &[2, index]].concat(),
            );
        }
    }
}

fn kind(field: &FieldDescriptorProto) -> String {
    if field.type_name().is_empty() {
        format!("{:?}", field.r#type()).to_lowercase()
    } else {
        link(field.type_name())
    }
}

fn link(full_name: &str) -> String {
    let name = full_name.rsplit('.').next().unwrap();
    if full_name.starts_with(".google") {
        name.to_owned()
    } else {
        format!("[{name}](#{})", name.to_lowercase())
    }
}
