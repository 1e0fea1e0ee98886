//! A watch on one object.

use std::time::Duration;

use reqwest::{Method, Response};
use serde::Deserialize;
use serde_json::Value;

use super::client::{LARGEST_OBJECT, escaped};
use super::{ApiError, Client};
use crate::net::http::{Failure, REQUEST_DEADLINE, Reply};

#[derive(Debug)]
pub(super) struct Watch {
    response: Response,
    buffer: Vec<u8>,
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
        let path = format!(
            "{path}?watch=true&allowWatchBookmarks=true&fieldSelector=metadata.name%3D{}&resourceVersion={}&timeoutSeconds={}",
            escaped(name),
            escaped(version),
            length.as_secs(),
        );
        let opening = client.request(Method::GET, &path).timeout(length + REQUEST_DEADLINE).send();
        let late = |_| Failure::Silent("no answer in time".to_owned());
        let response =
            tokio::time::timeout(REQUEST_DEADLINE, opening).await.map_err(late)?.map_err(Failure::from)?;
        if !response.status().is_success() {
            let refusal = ApiError::decode::<Value>(&Reply::read(response, LARGEST_OBJECT).await?);
            return Err(refusal.err().unwrap_or_else(ApiError::garbled));
        }
        Ok(Self { response, buffer: Vec::new() })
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
            let chunk = self.response.chunk().await.ok()??;
            self.buffer.extend_from_slice(&chunk);
        }
    }
}
