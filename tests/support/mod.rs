//! The built binary as a server on loopback, for the tests and the benchmark.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use bytes::{Buf, BufMut, Bytes};
use prost::encoding::{DecodeContext, WireType};
use prost::{DecodeError, Message};
use schedpolicy_api::policy_service_client::PolicyServiceClient;
use schedpolicy_engine::Method;
use tonic::transport::{Channel, Endpoint};

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The binary, in the repository's root, with none of the caller's settings.
pub fn schedpolicy() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_schedpolicy"));
    command.env_clear().current_dir(ROOT);
    command
}

pub struct Server {
    pub process: Child,
    pub grpc: String,
    pub admin: String,
    pub log: Arc<Mutex<String>>,
}

impl Server {
    pub fn start(flags: &[&str]) -> Self {
        Self::spawn(Self::command().args(flags))
    }

    pub fn command() -> Command {
        Self::serving(schedpolicy())
    }

    pub fn serving(mut command: Command) -> Command {
        command.args(["serve", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]);
        command
    }

    /// The addresses come from the first line of JSON on standard error that has them.
    pub fn spawn(command: &mut Command) -> Self {
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines =
            BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let parse = |line: String| {
            serde_json::from_str::<serde_json::Value>(&line).unwrap_or_else(|_| panic!("{line}"))
        };
        let serving = lines.by_ref().map(parse).find(|line| line["grpc"].is_string()).unwrap();
        let [grpc, admin] =
            ["grpc", "admin"].map(|field| serving[field].as_str().unwrap_or_default().to_owned());
        let log = Arc::new(Mutex::new(String::new()));
        let written = log.clone();
        std::thread::spawn(move || {
            lines.for_each(|line| *written.lock().unwrap() += &(line + "\n"))
        });
        Self { process, grpc, admin, log }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.grpc)
    }

    pub async fn channel(&self) -> Channel {
        Endpoint::from_shared(self.url()).unwrap().connect().await.unwrap()
    }

    pub async fn client(&self) -> PolicyServiceClient<Channel> {
        PolicyServiceClient::new(self.channel().await).max_decoding_message_size(usize::MAX)
    }

    /// The whole HTTP response of the admin port.
    pub fn get(&self, path: &str) -> String {
        let mut stream = TcpStream::connect(&self.admin).unwrap();
        write!(stream, "GET {path} HTTP/1.1\r\nhost: test\r\n\r\n").unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    /// The sum of the series whose line holds all of `parts`.
    pub fn metric(&self, parts: &[&str]) -> f64 {
        let metrics = self.get("/metrics");
        let lines = metrics
            .lines()
            .filter(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)));
        lines
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .reduce(|a, b| a + b)
            .unwrap()
    }

    /// The most memory that the process has had. Linux only.
    pub fn peak_bytes(&self) -> usize {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// A message that is already encoded, or that is not decoded.
#[derive(Clone, Debug, Default)]
pub struct Raw(pub Bytes);

impl Raw {
    pub fn of(message: &impl Message) -> Self {
        Self(message.encode_to_vec().into())
    }

    pub async fn send(self, channel: Channel, method: Method) -> Result<Self, tonic::Status> {
        let mut client = tonic::client::Grpc::new(channel).max_decoding_message_size(usize::MAX);
        client.ready().await.unwrap();
        let path = http::uri::PathAndQuery::from_static(method.path());
        Ok(client
            .unary(tonic::Request::new(self), path, tonic_prost::ProstCodec::default())
            .await?
            .into_inner())
    }
}

impl Message for Raw {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        buffer.put_slice(&self.0);
    }

    fn merge(&mut self, mut buffer: impl Buf) -> Result<(), DecodeError> {
        self.0 = buffer.copy_to_bytes(buffer.remaining());
        Ok(())
    }

    fn merge_field(
        &mut self,
        _: u32,
        _: WireType,
        _: &mut impl Buf,
        _: DecodeContext,
    ) -> Result<(), DecodeError> {
        unreachable!("`merge` takes all the bytes")
    }

    fn encoded_len(&self) -> usize {
        self.0.len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}
