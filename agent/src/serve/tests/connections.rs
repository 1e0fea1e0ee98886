use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::*;
use crate::serve::http::{Audience, accept};

/// The service answers what is no handshake with an alert, and says nothing to one that it turns away.
async fn is_answered(mut stream: TcpStream) -> bool {
    let _ = stream.write_all(b"not TLS").await;
    let mut first = [0];
    let read = tokio::time::timeout(Duration::from_secs(8), stream.read(&mut first)).await;
    read.expect("it waits its turn").is_ok_and(|length| length == 1)
}

#[tokio::test]
async fn one_address_cannot_take_every_connection() {
    let running = Running::start("allow-from: 127.0.0.0/8", "").unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(accept(listener, 16, Audience::Machines, running.shared.clone()));
    let connect = async |last: u8| {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, last], 0).into()).unwrap();
        socket.connect(address).await.unwrap()
    };
    let mut idle = Vec::new();
    for _ in 0..20 {
        idle.push(connect(2).await);
    }
    assert!(is_answered(connect(3).await).await);
    let mut answered = 0;
    for stream in idle {
        answered += usize::from(is_answered(stream).await);
    }
    assert_eq!(answered, 8);
    assert!(is_answered(connect(2).await).await, "it is let in again once it has let go");
}
