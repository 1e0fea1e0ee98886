//! A copy of all objects of one kind, kept current by a watch.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::client::{escaped, field};
use super::watch::Watch;
use super::{ApiError, Client};

/// So that a page of large Nodes fits in one answer.
const PAGE: usize = 25;
const WATCH_LENGTH: Duration = Duration::from_secs(1800);

pub(crate) struct Collection {
    /// By name.
    pub objects: BTreeMap<String, Value>,
    client: Client,
    path: &'static str,
    selector: &'static str,
    /// Gives the part of an object that is worth its memory, if any is.
    keep: fn(Value) -> Option<Value>,
    version: String,
    watch: Option<Watch>,
}

impl Collection {
    pub async fn list(
        client: &Client,
        path: &'static str,
        selector: &'static str,
        keep: fn(Value) -> Option<Value>,
    ) -> Result<Self, ApiError> {
        let (objects, version, mut next) = <(_, _, String)>::default();
        let mut all = Self { objects, client: client.clone(), path, selector, keep, version, watch: None };
        loop {
            let query =
                format!("fieldSelector={}&limit={PAGE}&continue={}", escaped(selector), escaped(&next));
            let mut page: Value = client.get(&format!("{path}?{query}")).await?;
            let items = page.get_mut("items").and_then(Value::as_array_mut).ok_or_else(ApiError::garbled)?;
            items.drain(..).for_each(|object| all.take(object));
            let metadata = &page["metadata"];
            (all.version, next) = (field(&metadata["resourceVersion"]), field(&metadata["continue"]));
            if next.is_empty() {
                return Ok(all);
            }
        }
    }

    /// In place of the copy of that name.
    pub fn take(&mut self, object: Value) {
        let name = name_of(&object);
        match (self.keep)(object) {
            Some(kept) => self.objects.insert(name, kept),
            None => self.objects.remove(&name),
        };
    }

    /// Takes in the changes of this span. After an error it must be listed anew.
    pub async fn follow(&mut self, span: Duration) -> Result<(), ApiError> {
        let mut watch = match self.watch.take() {
            Some(watch) => watch,
            None => {
                Watch::selecting(&self.client, self.path, self.selector, &self.version, WATCH_LENGTH).await?
            }
        };
        let end = Instant::now() + span;
        while let Ok(event) = timeout_at(end, watch.next()).await {
            let Some(event) = event else {
                // So that one which ends at once is not opened in a tight loop.
                tokio::time::sleep_until(end).await;
                return Ok(());
            };
            self.version = field(&event.object["metadata"]["resourceVersion"]);
            match event.kind.as_str() {
                "ADDED" | "MODIFIED" => self.take(event.object),
                "DELETED" => drop(self.objects.remove(&name_of(&event.object))),
                "BOOKMARK" => {}
                _ => {
                    return Err(ApiError::Status {
                        code: 410,
                        message: "the watch is too old".into(),
                        retry_after: None,
                    });
                }
            }
        }
        self.watch = Some(watch);
        Ok(())
    }
}

fn name_of(object: &Value) -> String {
    field(&object["metadata"]["name"])
}
