//! Proves this machine's identity to a config service that asks for it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::WWW_AUTHENTICATE;
use reqwest::tls::TlsInfo;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::fetch::Server;
use crate::attest::{MachineKey, Place};
use crate::host::Host;
use crate::model::{
    Challenge, Denial, Fingerprint, KeyKind, Pin, Problem, Reason, Result, Retirement, Session,
};
use crate::net::http::{Failure, Reply};

/// After this the wait is reported, and goes on between passes.
const PATIENCE: Duration = Duration::from_secs(8);
const LARGEST_CHALLENGE: usize = 3 << 10;

/// What a machine has shown to one service.
#[derive(Clone)]
pub struct Proof {
    pub session: Session,
    pub fingerprint: Fingerprint,
    pub kind: KeyKind,
    good_until: Instant,
    key_stamp: Option<Vec<u8>>,
}

/// With one service, and the key in one place.
struct Attempt {
    place: Place,
    proof: Option<Proof>,
    /// It outlasts a pass that does not wait for it.
    task: Option<AbortOnDropHandle<Result<Proof>>>,
}

/// Keeps each proof for most of its life, since a TPM takes seconds to make one.
#[derive(Clone, Default)]
pub struct Prover(Arc<Mutex<HashMap<url::Origin, Attempt>>>);

/// Why there is no document.
pub struct Refusal {
    pub problem: Problem,
    pub retired: Option<Box<Retirement>>,
    /// Reports go on meanwhile, and need it.
    pub proof: Option<Box<Proof>>,
}

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        Self { problem, retired: None, proof: None }
    }
}

impl Prover {
    /// The document. The machine's key is touched only if the server asks for a proof.
    pub async fn fetch(
        &self,
        host: &Host,
        server: &Server,
        place: &Place,
    ) -> Result<(Vec<u8>, Option<Proof>), Refusal> {
        let mut proof = self.known(&server.url, place);
        let mut reply = server.get(proof.as_ref().map(|proof| &proof.session)).await?;
        // The proof of a key that is gone serves only to hear that the machine is still retired.
        let is_outdated = proof.as_ref().is_some_and(|proof| proof.key_stamp != place.stamp(host));
        if asks_for_proof(&reply) || (is_outdated && !matches!(denial(&reply), Some(Denial::Retired(_)))) {
            reply = server.get(Some(&proof.insert(self.prove(host, server, place).await?).session)).await?;
        }
        let document = match denial(&reply) {
            Some(denial) => Err(explain(denial, proof.as_ref())),
            None if asks_for_proof(&reply) => {
                let next = "see that its replicas share serve.pem, and that nothing in between ends TLS";
                let message = "the config service does not take this machine's proof";
                Err(Problem::new(Reason::WaitingForConfig, message, next).into())
            }
            None => server.document(reply).map_err(Refusal::from),
        };
        match document {
            Ok(document) => Ok((document, proof)),
            Err(refusal) => Err(Refusal { proof: proof.map(Box::new), ..refusal }),
        }
    }

    /// One that needs no waiting for.
    fn known(&self, url: &Url, place: &Place) -> Option<Proof> {
        let attempts = self.0.try_lock().ok()?;
        let attempt = attempts.get(&url.origin()).filter(|attempt| attempt.place == *place)?;
        attempt.proof.clone().filter(|proof| Instant::now() < proof.good_until)
    }

    /// A new one, or the one that an earlier call did not wait for.
    async fn prove(&self, host: &Host, server: &Server, place: &Place) -> Result<Proof> {
        let mut attempts = self.0.lock().await;
        let blank = || Attempt { place: place.clone(), proof: None, task: None };
        let attempt = attempts.entry(server.url.origin()).or_insert_with(blank);
        if attempt.place != *place || attempt.task.is_none() {
            *attempt = blank();
        }
        let task = attempt.task.get_or_insert_with(|| {
            AbortOnDropHandle::new(tokio::spawn(answer_challenge(
                host.clone(),
                server.clone(),
                place.clone(),
            )))
        });
        let proof = timeout(PATIENCE, task).await.map_err(|_| slow())?.unwrap_or_else(|_| Err(slow()));
        (attempt.task, attempt.proof) = (None, proof.clone().ok());
        proof
    }
}

fn asks_for_proof(reply: &Reply) -> bool {
    reply.status == 401 && reply.headers.get(WWW_AUTHENTICATE).is_some_and(|scheme| scheme == Session::SCHEME)
}

fn denial(reply: &Reply) -> Option<Denial> {
    serde_json::from_slice(&reply.body).ok().filter(|_| reply.status == 403)
}

fn explain(denial: Denial, proof: Option<&Proof>) -> Refusal {
    const SEE_FLEET: &str = "see this machine in `muster-agent fleet` on the service's host";
    match (denial, proof) {
        (Denial::Waiting, Some(Proof { fingerprint, kind, .. })) => {
            let message =
                format!("this machine waits for approval; its fingerprint is {fingerprint} ({kind})");
            let next = "`muster-agent fleet` on the service's host shows the line that approves it";
            Problem::new(Reason::WaitingForApproval, message, next).into()
        }
        (Denial::Waiting, None) => {
            Problem::new(Reason::WaitingForApproval, "it waits for approval", SEE_FLEET).into()
        }
        (Denial::Refused { message }, _) => Problem::new(
            Reason::WaitingForConfig,
            format!("the config service refuses this machine: {message}"),
            SEE_FLEET,
        )
        .into(),
        (Denial::Retired(order), _) => {
            let name = &order.name;
            let next = format!(
                "to bring it back, run `muster-agent fleet retire --undo {name}` there, and then `muster-agent join` here"
            );
            let problem =
                Problem::new(Reason::Retired, format!("the config service has retired {name}"), next);
            Refusal { retired: Some(Box::new(order)), ..problem.into() }
        }
    }
}

fn slow() -> Problem {
    let message = format!("this machine's key has not been ready within {} s", PATIENCE.as_secs());
    let next =
        "wait: some TPMs take minutes to derive theirs. `tpm2_createek -c 0x81010001` stores it for good";
    Problem::new(Reason::IdentityUnavailable, message, next)
}

async fn answer_challenge(host: Host, server: Server, place: Place) -> Result<Proof> {
    let key = MachineKey::open(&host, place.clone()).await?;
    let key_stamp = place.stamp(&host);
    let garbled = || server.failed(Failure::Garbled("its challenge is not understood".to_owned()));
    let url = server.url.join("challenge").map_err(|_| garbled())?;
    let request = server.introduced(server.client.post(url)).json(&key.public);
    let (asked_at, response) =
        (Instant::now(), request.send().await.map_err(|error| server.failed(error.into()))?);
    let service = response.extensions().get::<TlsInfo>().and_then(|tls| Pin::of(tls.peer_certificate()?));
    let reply = Reply::read(response, LARGEST_CHALLENGE).await.map_err(|failure| server.failed(failure))?;
    let challenge: Challenge = serde_json::from_slice(&server.document(reply)?).map_err(|_| garbled())?;
    let (fingerprint, kind, ticket) = (key.fingerprint.clone(), key.kind, challenge.ticket.clone());
    let good_until = asked_at + Duration::from_secs(challenge.seconds.min(86_400)) * 3 / 4;
    let session = Session {
        ticket,
        service: service.ok_or_else(garbled)?,
        secret: key.unseal(challenge).await?.into(),
    };
    Ok(Proof { session, fingerprint, kind, good_until, key_stamp })
}
