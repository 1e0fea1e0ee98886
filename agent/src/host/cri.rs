//! The few calls of the Container Runtime Interface that the agent makes: unary gRPC on a socket.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use prost::Message;
use tokio::net::UnixStream;

const LARGEST_ANSWER: usize = 16 << 20;
const FRAME_HEADER: usize = 5;

#[derive(Clone, PartialEq, Message)]
pub struct StatusRequest {
    #[prost(bool, tag = "1")]
    pub verbose: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct StatusResponse {
    #[prost(message, optional, tag = "1")]
    pub status: Option<Conditions>,
    #[prost(map = "string, string", tag = "2")]
    pub info: HashMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Conditions {
    #[prost(message, repeated, tag = "1")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Condition {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(bool, tag = "2")]
    pub status: bool,
    #[prost(string, tag = "4")]
    pub message: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct RuntimeConfigResponse {
    #[prost(message, optional, tag = "1")]
    pub linux: Option<LinuxConfig>,
}

#[derive(Clone, PartialEq, Message)]
pub struct LinuxConfig {
    /// 0 is systemd, 1 is cgroupfs.
    #[prost(int32, tag = "1")]
    pub cgroup_driver: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct ImageFsInfoResponse {
    #[prost(message, repeated, tag = "1")]
    pub image_filesystems: Vec<FilesystemUsage>,
}

#[derive(Clone, PartialEq, Message)]
pub struct FilesystemUsage {
    #[prost(message, optional, tag = "2")]
    pub id: Option<FilesystemIdentifier>,
}

#[derive(Clone, PartialEq, Message)]
pub struct FilesystemIdentifier {
    #[prost(string, tag = "1")]
    pub mountpoint: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Sandboxes {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<Sandbox>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Sandbox {
    #[prost(string, tag = "1")]
    pub id: String,
    /// 0 is ready.
    #[prost(int32, tag = "3")]
    pub state: i32,
    #[prost(map = "string, string", tag = "6")]
    pub annotations: HashMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SandboxRequest {
    #[prost(string, tag = "1")]
    pub id: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Containers {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<Container>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Container {
    #[prost(string, tag = "1")]
    pub id: String,
    /// 1 is running.
    #[prost(int32, tag = "6")]
    pub state: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct StopContainerRequest {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(int64, tag = "2")]
    pub grace_seconds: i64,
}

impl super::Host {
    /// `()` is the empty message.
    pub(super) async fn call<A: Message + Default>(
        &self,
        socket: &Path,
        method: &str,
        request: &impl Message,
        deadline: Duration,
    ) -> io::Result<A> {
        let late = |_| {
            io::Error::new(ErrorKind::TimedOut, format!("no answer to {method} in {} s", deadline.as_secs()))
        };
        let socket = self.path(socket);
        let exchange = self.system.call_runtime(&socket, method, request.encode_to_vec());
        A::decode(&*tokio::time::timeout(deadline, exchange).await.map_err(late)??).map_err(io::Error::other)
    }
}

pub async fn exchange(socket: &Path, method: &str, message: Vec<u8>) -> io::Result<Vec<u8>> {
    let (client, connection) =
        h2::client::handshake(UnixStream::connect(socket).await?).await.map_err(io::Error::other)?;
    let service = if method.starts_with("Image") { "ImageService" } else { "RuntimeService" };
    let request = http::Request::post(format!("http://localhost/runtime.v1.{service}/{method}"))
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .body(())
        .map_err(io::Error::other)?;
    let mut frame = vec![0];
    frame.put_u32(u32::try_from(message.len()).map_err(io::Error::other)?);
    frame.extend(message);
    let talk = async {
        let (response, mut sender) = client.ready().await?.send_request(request, false)?;
        sender.send_data(Bytes::from(frame), true)?;
        let (head, mut stream) = response.await?.into_parts();
        let mut body = Vec::new();
        while let Some(chunk) = stream.data().await.transpose()? {
            if body.len() + chunk.len() > LARGEST_ANSWER {
                return Err(h2::Reason::CANCEL.into());
            }
            stream.flow_control().release_capacity(chunk.len())?;
            body.extend(chunk);
        }
        // A refusal comes as headers alone.
        Ok::<_, h2::Error>((stream.trailers().await?.unwrap_or(head.headers), body))
    };
    // The connection moves data only while it is polled. If it fails, `talk` hears of it.
    let drive = async {
        drop(connection.await);
        std::future::pending().await
    };
    let (verdict, body) =
        tokio::select! { done = talk => done, never = drive => never }.map_err(io::Error::other)?;
    let field = |name: &str| verdict.get(name).map(|value| value.as_bytes()).unwrap_or_default();
    if field("grpc-status") == b"0" {
        return Ok(body.get(FRAME_HEADER..).unwrap_or_default().to_vec());
    }
    let cause = percent_encoding::percent_decode(field("grpc-message")).decode_utf8_lossy();
    Err(io::Error::other(format!("{method} failed: {cause}")))
}
