use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;
use crate::serve::http::{Api, Listener};

async fn ask_in_plain_http(api: Api, request: &str) -> String {
    let running = Running::start("allow-from: 127.0.0.0/8", "").unwrap();
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let _listener = Listener::start(address, api, &running.shared).unwrap();
    let (mut stream, mut bytes) = (TcpStream::connect(address).await.unwrap(), Vec::new());
    stream.write_all(format!("{request} HTTP/1.1\r\nhost: boot.test\r\n\r\n").as_bytes()).await.unwrap();
    let _ = stream.read_to_end(&mut bytes).await;
    String::from_utf8_lossy(&bytes).into_owned()
}

#[tokio::test]
async fn machines_are_answered_only_over_tls() {
    const TLS_ALERT: char = '\x15';
    assert!(ask_in_plain_http(Api::Machines, "GET /v1/config").await.starts_with(TLS_ALERT));
}

#[tokio::test]
async fn the_view_keeps_its_codes_and_headers() {
    for (request, code, header) in [
        ("GET /", 200, "content-security-policy: default-src 'none'"),
        ("HEAD /v1/fleet", 200, "content-type: application/json"),
        ("GET /metrics", 200, "content-type: text/plain; version=0.0.4; charset=utf-8"),
        ("GET /?state=odd", 400, "x-content-type-options: nosniff"),
        ("GET /v1/config", 404, "cache-control: no-store"),
        ("POST /", 405, "allow: GET, HEAD"),
    ] {
        let text = ask_in_plain_http(Api::View, request).await;
        assert!(text.starts_with(&format!("HTTP/1.1 {code}")) && text.contains(header), "{request}: {text}");
    }
}
