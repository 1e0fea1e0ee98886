//! `config-url` and discovery, against an HTTPS server on loopback. The host has no name server.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rcgen::CertificateParams;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::*;
use crate::model::{CaBundle, Pin, Trust};
use crate::testing::TestCa;

struct Server {
    url: String,
    ca: CaBundle,
    own_pin: Pin,
    /// The head of each request.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    fn new(answers: &[&str]) -> Self {
        Self::named("127.0.0.1", answers)
    }

    /// Gives the answers in turn, each from its status on, and the last one from then on.
    fn named(name: &str, answers: &[&str]) -> Self {
        let ca = TestCa::new();
        let pem = ca.issue(&CertificateParams::new([name.to_owned()]).unwrap()) + &ca.bundle().to_pem();
        let chain: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).map(Result::unwrap).collect();
        let own_pin = Pin::of(&chain[0]).unwrap();
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).unwrap();
        let tls = Arc::new(
            ServerConfig::builder_with_provider(crate::net::tls::provider())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(chain, key)
                .unwrap(),
        );
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let (requests, answers) = (Arc::new(Mutex::new(Vec::new())), texts(answers));
        let log = requests.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming() {
                let mut stream =
                    StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket.unwrap());
                let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                if head.is_empty() {
                    continue;
                }
                let turn = log.lock().unwrap().len().min(answers.len() - 1);
                log.lock().unwrap().push(head.join("\n"));
                let (head, body) = answers[turn].split_once("\n\n").unwrap_or((&answers[turn], ""));
                let head = format!("HTTP/1.1 {head}\nConnection: close\nContent-Length: {}\n\n", body.len());
                // The client hangs up on an answer that is too large.
                let _ = stream.write_all((head.replace('\n', "\r\n") + body).as_bytes());
            }
        });
        Self { url, ca: ca.bundle(), own_pin, requests }
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }

    fn trust(&self) -> String {
        format!("config-ca-cert-hash: {}\nconfig-key: hunter2\n", self.ca.describe())
    }

    fn host(&self) -> TestHost {
        let test = machine();
        test.put(BAKED, format!("{}config-url: {}/{{mac}}.yaml?sig=hunter2", self.trust(), self.url));
        test
    }
}

async fn load(test: &TestHost, arguments: &[&str]) -> Settings {
    let settings = loader(test, arguments).load().await;
    assert!(!format!("{:?}", settings.incomplete).contains("hunter2"), "{:?}", settings.incomplete);
    settings
}

fn lease(test: &TestHost, option: &str) {
    test.put(
        "/run/systemd/netif/leases/2",
        format!("ADDRESS=10.0.1.5\nOPTION_224={}\n", hex::encode(option)),
    );
}

#[tokio::test]
async fn the_document_is_fetched_each_time_and_takes_its_rank() {
    let first = "200 OK\n\nserver: fetched\nnode-name: fetched\nroles: {gpu: {labels: {pool: gpu}}}";
    let server = Server::new(&[first, &format!("{first}\ntoken: {TOKEN}")]);
    let test = server.host();
    test.put("/var/lib/muster/flags.json", r#"{"server": "saved"}"#);
    test.put(ETC, "node-name: etc\nrole: gpu");
    problem(loader(&test, &[]).local(), Reason::WaitingForConfig);
    assert_eq!(server.requests(), [""; 0]);

    let settings = complete(load(&test, &[]).await);
    assert_eq!(texts(&settings.servers), ["https://fetched:6443"]);
    assert_eq!((labels(&settings), settings.node_name.unwrap()), (vec!["pool=gpu".into()], "etc".into()));
    let request = &server.requests()[0];
    assert!(request.starts_with("GET /52-54-00-0a-bc-01.yaml?sig=") && request.contains("Bearer hunter2"));
    assert_eq!(token(&load(&test, &[]).await), Some(TOKEN));
    problem(load(&test, &["--role=web"]).await, Reason::InvalidConfig);
}

#[tokio::test]
async fn an_answer_without_a_document_means_not_yet_and_local_settings_stay() {
    for answer in
        ["404 No", "403 No", "500 No\n\nhunter2", "200 OK\n\n ", "200 OK\n\n<html>", "429 No\nRetry-After: 7"]
    {
        let settings = load(&Server::new(&[answer]).host(), &["--node-name=local", "--role=later"]).await;
        let problem = settings.incomplete.unwrap();
        assert_eq!((problem.reason, settings.node_name.unwrap()), (Reason::WaitingForConfig, "local".into()));
        assert!(problem.message.contains(&format!("answered {}", &answer[..3])), "{problem}");
        assert_eq!(problem.retry_after, answer.starts_with("429").then_some(Duration::from_secs(7)));
    }
}

#[tokio::test]
async fn a_bad_document_is_an_error_and_reads_no_local_file() {
    let large = format!("200 OK\n\n{}", "#".repeat((1 << 20) + 1));
    for (answer, cause) in [("200 OK\n\ntoken-file: /secret", ":1: token-file: a fetched"), (&large, "1 MiB")]
    {
        let test = Server::new(&[answer]).host();
        test.put("/secret", TOKEN);
        let settings = load(&test, &[]).await;
        assert_eq!(token(&settings), None);
        assert!(problem(settings, Reason::InvalidConfig).contains(cause));
    }
}

#[tokio::test]
async fn a_redirect_is_followed_only_on_the_same_server() {
    let server = Server::new(&["302 Found\nLocation: /moved", "200 OK\n\nserver: a"]);
    complete(load(&server.host(), &[]).await);
    assert!(server.requests()[1].starts_with("GET /moved"));

    let other = Server::new(&["200 OK\n\nserver: a"]);
    for target in [other.url.clone(), other.url.replace("https", "http"), "/loop".to_owned()] {
        let server = Server::new(&[&format!("307 Moved\nLocation: {target}")]);
        let both = format!("--config-ca-cert-hash={},{}", server.own_pin, other.own_pin);
        problem(load(&server.host(), &[&both]).await, Reason::WaitingForConfig);
    }
    assert_eq!(other.requests(), [""; 0]);
}

#[tokio::test]
async fn the_key_goes_only_to_a_server_that_has_proved_itself() {
    let server = Server::new(&["200 OK\n\nserver: a"]);
    let test = server.host();
    test.put("/other.crt", TestCa::new().bundle().to_pem());
    for flag in [&format!("--config-ca-cert-hash={}", pin()), "--config-ca-file=/other.crt"] {
        assert!(
            problem(load(&test, &[flag]).await, Reason::CaMismatch).contains(&server.own_pin.to_string())
        );
    }
    problem(load(&test, &["--config-ca-cert-hash="]).await, Reason::CaMismatch);
    problem(load(&test, &["--config-key-file=/absent"]).await, Reason::WaitingForConfig);
    assert_eq!(server.requests(), [""; 0]);
    test.put("/ca.crt", server.ca.to_pem());
    complete(load(&test, &["--config-ca-file=/ca.crt"]).await);
}

#[tokio::test]
async fn a_ca_vouches_for_a_name_and_a_servers_own_pin_for_any() {
    let server = Server::named("other.test", &["200 OK\n\nserver: a"]);
    problem(load(&server.host(), &[]).await, Reason::CertificateNameMismatch);
    assert_eq!(server.requests(), [""; 0]);
    complete(load(&server.host(), &[&format!("--config-ca-cert-hash={}", server.own_pin)]).await);
}

#[tokio::test]
async fn dhcp_gives_addresses_and_nothing_else() {
    let test = machine();
    lease(&test, &format!("server=a,b token={TOKEN} ca-cert-hash={} trust-on-first-use=true x\0", pin()));
    let settings = complete(load(&test, &[]).await);
    assert_eq!(texts(&settings.servers), ["https://a:6443", "https://b:6443"]);
    assert_eq!((token(&settings), &settings.trust), (None, &Trust::Unset));
    assert_eq!(texts(&load(&test, &["--server=mine"]).await.servers), ["https://mine:6443"]);
    lease(&test, "server=10.0.0");
    assert!(problem(load(&test, &[]).await, Reason::InvalidConfig).starts_with("DHCP option 224 in /run/"));
}

#[tokio::test]
async fn a_discovered_url_needs_a_pin() {
    let server = Server::new(&[&format!("200 OK\n\ntoken: {TOKEN}")]);
    let test = machine();
    lease(&test, &format!("config-url=https://127.0.0.1:1/ config-url={}/ server=a", server.url));
    assert!(load(&test, &["--config-key=hunter2"]).await.incomplete.is_some());
    complete(load(&test, &["--token", TOKEN]).await);
    assert_eq!(server.requests(), [""; 0]);

    test.put(BAKED, server.trust());
    let settings = complete(load(&test, &[]).await);
    assert_eq!((token(&settings), texts(&settings.servers)), (Some(TOKEN), vec!["https://a:6443".into()]));
    assert_eq!(token(&load(&test, &["--server=mine"]).await), Some(TOKEN));
}

#[tokio::test]
async fn saving_tells_that_the_document_will_outrank_a_flag() {
    let test = Server::new(&["200 OK\n\nserver: fetched"]).host();
    let loader = loader(&test, &["--server=mine"]);
    complete(loader.load().await);
    let told = loader.save_flags().unwrap().join("\n");
    assert!(told.contains(".yaml?[hidden]:1 outranks the saved --server"), "{told}");
}

#[tokio::test]
async fn a_discovery_file_is_fetched_without_the_key_and_may_name_no_local_file() {
    let (test, ca) = (machine(), TestCa::new().bundle());
    let kubeconfig = |user: &str| format!("200 OK\n\n{}", kubeadm_input::kubeconfig(&ca, user));
    let server =
        Server::new(&[&kubeconfig(&format!("token: {TOKEN}")), &kubeconfig("tokenFile: /secret"), "404 No"]);
    test.put("/secret", TOKEN);
    test.put(ETC, format!("{}discovery-file: {}/d?signature=hunter3", server.trust(), server.url));
    assert!(problem(loader(&test, &[]).local(), Reason::WaitingForConfig).contains("not been fetched"));

    let loaded = loader(&test, &[]).load_with_sources().await;
    assert!(!loaded.to_text().contains("hunter") && !server.requests()[0].contains("hunter2"));
    let settings = complete(loaded.settings);
    assert_eq!((token(&settings), &settings.trust), (Some(TOKEN), &Trust::Ca(ca)));
    for (reason, cause) in
        [(Reason::InvalidConfig, "embed the data"), (Reason::WaitingForConfig, "answered 404")]
    {
        let message = problem(loader(&test, &[]).load().await, reason);
        assert!(message.contains(cause) && !message.contains("hunter"), "{message}");
    }
}
