//! A watch on one object, or on many.

use std::time::Duration;

use reqwest::{Method, Response};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::client::{LARGEST_OBJECT, escaped};
use super::{ApiError, Client};
use crate::net::http::{Failure, NO_ANSWER, REQUEST_DEADLINE, Reply};

/// The API server sends a bookmark each minute. A proxy whose server has hung sends nothing, and
/// still answers keep-alives.
const LONGEST_SILENCE: Duration = Duration::from_secs(90);

#[derive(Debug)]
pub(super) struct Watch {
    response: Response,
    buffer: Vec<u8>,
    heard: Instant,
}

#[derive(Deserialize)]
pub(super) struct Event {
    #[serde(rename = "type")]
    pub kind: String,
    pub object: Value,
}

impl Watch {
    /// Watches from `version` on. The server ends the watch after `length`.
    pub async fn open(
        client: &Client,
        path: &str,
        name: &str,
        version: &str,
        length: Duration,
    ) -> Result<Self, ApiError> {
        Self::selecting(client, path, &format!("metadata.name={name}"), version, length).await
    }

    /// The same for all objects that a field selector fits.
    pub async fn selecting(
        client: &Client,
        path: &str,
        selector: &str,
        version: &str,
        length: Duration,
    ) -> Result<Self, ApiError> {
        let path = format!(
            "{path}?watch=true&allowWatchBookmarks=true&fieldSelector={}&resourceVersion={}&timeoutSeconds={}",
            escaped(selector),
            escaped(version),
            length.as_secs(),
        );
        let opening = client.send(client.request(Method::GET, &path).timeout(length + REQUEST_DEADLINE));
        let late = |_| Failure::Silent(NO_ANSWER.to_owned());
        let response = tokio::time::timeout(REQUEST_DEADLINE, opening).await.map_err(late)??;
        if !response.status().is_success() {
            let refusal = ApiError::decode::<Value>(&Reply::read(response, LARGEST_OBJECT).await?);
            return Err(refusal.err().unwrap_or_else(ApiError::garbled));
        }
        Ok(Self { response, buffer: Vec::new(), heard: Instant::now() })
    }

    /// The next event; `None` once the watch has ended, in whatever way. Safe to cancel.
    pub async fn next(&mut self) -> Option<Event> {
        loop {
            if let Some(end) = self.buffer.iter().position(|byte| *byte == b'\n') {
                let line: Vec<_> = self.buffer.drain(..=end).collect();
                return serde_json::from_slice(&line).ok();
            }
            if self.buffer.len() > LARGEST_OBJECT {
                return None;
            }
            let chunk =
                timeout_at(self.heard + LONGEST_SILENCE, self.response.chunk()).await.ok()?.ok()??;
            self.heard = Instant::now();
            self.buffer.extend_from_slice(&chunk);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_watch_that_stays_open_and_silent_ends() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let answer = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            stream.readable().await.unwrap();
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            stream
        };
        let (response, _open) =
            tokio::join!(client.get(format!("http://{}", listener.local_addr().unwrap())).send(), answer);
        tokio::time::pause();
        let mut watch = Watch { response: response.unwrap(), buffer: Vec::new(), heard: Instant::now() };
        let after = |seconds| Instant::now() + Duration::from_secs(seconds);
        assert!(timeout_at(after(70), watch.next()).await.is_err());
        assert!(timeout_at(after(30), watch.next()).await.unwrap().is_none());
    }
}
