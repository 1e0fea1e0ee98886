//! The Kubernetes API, as the cluster's administrator.
//!
//! Requests go through a `kubectl proxy` on the control plane: starting kubectl for each poll would
//! take more CPU than the clusters do.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{Host, PATIENCE, seconds};

#[derive(Clone)]
pub struct Api(pub(crate) Host);

impl Api {
    pub fn get(&self, path: &str) -> Result<Value> {
        self.find(path)?.with_context(|| format!("{path} does not exist"))
    }

    /// `None` means a 404; any other failure is an error.
    pub fn find(&self, path: &str) -> Result<Option<Value>> {
        self.request("GET", path, None)
    }

    pub fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(self.get(path)?["items"].as_array().cloned().unwrap_or_default())
    }

    pub fn create(&self, path: &str, object: &Value) -> Result<Value> {
        self.request("POST", path, Some(object))?.with_context(|| format!("{path} does not exist"))
    }

    /// A JSON merge patch.
    pub fn patch(&self, path: &str, patch: &Value) -> Result<Value> {
        self.request("PATCH", path, Some(patch))?.with_context(|| format!("{path} does not exist"))
    }

    /// Says whether there was something to delete.
    pub fn delete(&self, path: &str) -> Result<bool> {
        Ok(self.request("DELETE", path, None)?.is_some())
    }

    /// Each state of the objects that `query` selects, from the present one on, as it comes.
    pub fn watch(&self, path: &str, query: &str) -> Result<impl Iterator<Item = Result<Value>> + use<>> {
        Ok(self.events(&format!("{path}?watch=true&{query}"))?.map(|event| Ok(event?["object"].take())))
    }

    /// The events of the watch that `path` asks for.
    pub fn events(&self, path: &str) -> Result<impl Iterator<Item = Result<Value>> + use<>> {
        let stream = self.send("GET", path, None)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut lines = BufReader::new(stream).lines();
        let head: Vec<_> = lines.by_ref().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        ensure!(head.first().is_some_and(|line| line.contains(" 200 ")), "watching {path}: {head:?}");
        Ok(lines.map(|line| Ok(serde_json::from_str(&line?)?)))
    }

    fn send(&self, method: &str, path: &str, body: Option<&Value>) -> Result<UnixStream> {
        let mut stream =
            UnixStream::connect(self.0.outside_path("/run/lab-api.sock")?).context("API proxy")?;
        stream.set_read_timeout(Some(seconds(60)))?;
        let body = body.map(Value::to_string).unwrap_or_default();
        let kind = if method == "PATCH" { "merge-patch+json" } else { "json" };
        // HTTP/1.0, so that the answer is never chunked.
        let request = format!(
            "{method} {path} HTTP/1.0\r\nHost: localhost\r\nContent-Type: application/{kind}\r\n\
             Content-Length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(request.as_bytes())?;
        Ok(stream)
    }

    /// The status and the answer, whatever they are.
    pub fn exchange(&self, method: &str, path: &str, body: Option<&Value>) -> Result<(u16, Value)> {
        let mut answer = String::new();
        self.send(method, path, body)?
            .read_to_string(&mut answer)
            .with_context(|| format!("{method} {path}"))?;
        let (head, body) = answer.split_once("\r\n\r\n").context("the API proxy hung up")?;
        let status = head.split(' ').nth(1).unwrap_or_default().parse()?;
        Ok((status, serde_json::from_str(body).unwrap_or_else(|_| body.into())))
    }

    fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Option<Value>> {
        let (status, answer) = self.exchange(method, path, body)?;
        ensure!(status == 404 || status / 100 == 2, "{method} {path}: {status} {answer}");
        Ok((status != 404).then_some(answer))
    }
}
