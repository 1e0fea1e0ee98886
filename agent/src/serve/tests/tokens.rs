use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use super::*;
use crate::serve::identity::Identity;
use crate::serve::tokens::{Access, TokenManager};

/// An API server that counts the Secrets made, and can refuse every bootstrap token.
#[derive(Default)]
struct Api {
    secrets: AtomicUsize,
    refuses_tokens: AtomicBool,
}

async fn manager_for(api: Arc<Api>) -> TokenManager {
    let (test, ca) = (TestHost::new(), TestCa::new());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let cluster =
        format!("{{server: 'https://{}', certificate-authority: ca}}", listener.local_addr().unwrap());
    test.put(
        "/etc/rancher/k3s/k3s.yaml",
        format!("clusters: [cluster: {cluster}]\nusers: [user: {{tokenFile: t}}]"),
    );
    test.put("/etc/rancher/k3s/ca", ca.bundle().to_pem());
    test.put("/etc/rancher/k3s/t", "admin\n");
    test.put("/api.pem", ca.issue(&rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap()));
    let files = Files::new(&test.host);
    let tls = tokio_rustls::TlsAcceptor::from(Identity::read(&files, "/api.pem".as_ref()).unwrap().tls);
    tokio::spawn(async move {
        loop {
            let (stream, api) = (tls.accept(listener.accept().await.unwrap().0).await.unwrap(), api.clone());
            let service = hyper::service::service_fn(move |request: Request<_>| {
                api.secrets.fetch_add(usize::from(request.method() == "POST"), Relaxed);
                let is_refused =
                    request.headers()["authorization"] != "Bearer admin" && api.refuses_tokens.load(Relaxed);
                let answer = hyper::Response::builder().status(if is_refused { 401 } else { 200 });
                std::future::ready(Ok::<_, Infallible>(
                    answer.body(r#"{"gitVersion": "v1+k3s1"}"#.to_owned()).unwrap(),
                ))
            });
            tokio::spawn(
                hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service),
            );
        }
    });
    let mut manager = TokenManager::default();
    manager.set_access(Access::read(&files, &Options::default().read(&files).unwrap())).unwrap();
    manager
}

async fn skip_minutes(minutes: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(minutes * 60)).await;
    tokio::time::resume();
}

#[tokio::test]
async fn a_token_is_replaced_after_ten_minutes_and_a_refused_one_is_never_served() {
    let api = Arc::new(Api::default());
    let mut manager = manager_for(api.clone()).await;
    let first = manager.live_grant().await.unwrap();
    assert_eq!(first.distribution, Distribution::K3s);
    skip_minutes(9).await;
    assert_eq!(
        manager.live_grant().await.unwrap().token.as_ref().unwrap().id,
        first.token.as_ref().unwrap().id
    );
    skip_minutes(1).await;
    assert_ne!(
        manager.live_grant().await.unwrap().token.as_ref().unwrap().id,
        first.token.as_ref().unwrap().id
    );

    api.refuses_tokens.store(true, Relaxed);
    for _ in 0..3 {
        assert!(manager.live_grant().await.err().unwrap().contains("bootstrap-token-auth"));
    }
    assert_eq!(api.secrets.load(Relaxed), 2);
}
