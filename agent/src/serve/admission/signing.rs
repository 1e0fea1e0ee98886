//! The requests that wait for the cluster's signer. When a rack boots at once that takes minutes, and its
//! machines ask again and again. One watch serves them all, so that this costs the API server nothing.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::kube::{ApiError, CertificateRequest, Client, Issued, WAIT_FOR_SIGNER};
use crate::serve::Shared;

/// After this all are forgotten, so that none waits long on a cluster that was replaced.
const WATCH_LENGTH: Duration = Duration::from_secs(300);
const LOOK_AGAIN: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Queue {
    /// By the name of the request's object. A node has one at most.
    requests: HashMap<String, Queued>,
    is_watched: bool,
}

struct Queued {
    node: String,
    /// The cluster is known to have it. A call that was cut short may not have come so far.
    is_posted: bool,
    answer: Issued,
}

impl Queue {
    /// `None` unless the watch will tell of that request. An answer is given once.
    fn answer(&mut self, object: &str) -> Option<Issued> {
        match self.requests.get(object)?.answer {
            Issued::Pending => Some(Issued::Pending),
            _ => self.requests.remove(object).map(|queued| queued.answer),
        }
    }

    /// `answer` is `None` for a request that was deleted.
    fn hear(&mut self, object: &str, answer: Option<Issued>) {
        match (self.requests.get_mut(object), answer) {
            (Some(queued), Some(answer)) => queued.answer = answer,
            _ => drop(self.requests.remove(object)),
        }
    }
}

/// Submits the request unless it is in the queue, and waits a little for its answer.
pub async fn submit(
    shared: &Shared,
    client: &Client,
    node: &str,
    request: &mut CertificateRequest,
) -> Result<Issued, ApiError> {
    let object = request.object_name.clone();
    if shared.lock().signing.requests.get(&object).is_some_and(|queued| queued.is_posted) {
        return Ok(timeout(WAIT_FOR_SIGNER, wait(shared, &object)).await.unwrap_or(Issued::Pending));
    }
    // Beforehand, or the watch might tell of it in between.
    shared.lock().signing.requests.retain(|_, queued| queued.node != node);
    let queued = Queued { node: node.to_owned(), is_posted: false, answer: Issued::Pending };
    shared.lock().signing.requests.insert(object.clone(), queued);
    let submitted = request.submit(client).await;
    let queue = &mut shared.lock().signing;
    match (&submitted, queue.requests.get_mut(&object)) {
        (Ok(Issued::Pending), Some(queued)) => {
            queued.is_posted = true;
            if !std::mem::replace(&mut queue.is_watched, true) {
                tokio::spawn(watch(shared.clone(), client.clone()));
            }
        }
        _ => drop(queue.requests.remove(&object)),
    }
    submitted
}

async fn wait(shared: &Shared, object: &str) -> Issued {
    loop {
        let answer = shared.lock().signing.answer(object);
        match answer {
            Some(Issued::Pending) => sleep(LOOK_AGAIN).await,
            answer => return answer.unwrap_or(Issued::Pending),
        }
    }
}

async fn watch(shared: Shared, client: Client) {
    client.follow_requests(WATCH_LENGTH, |object, answer| shared.lock().signing.hear(object, answer)).await;
    shared.lock().signing = Queue::default();
}
