//! One client's connection.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Pool;
use super::upstream::{Health, Upstream};
use crate::net::race::race;

const HELLO_DEADLINE: Duration = Duration::from_secs(10);
const ANSWER_DEADLINE: Duration = Duration::from_secs(2);
const TLS_HANDSHAKE: u8 = 22;

pub async fn serve(mut client: TcpStream, pool: watch::Receiver<Pool>) -> io::Result<()> {
    client.set_nodelay(true)?;
    let hello = timeout(HELLO_DEADLINE, read_hello(&mut client)).await??;
    let (ready, others): (Pool, Pool) =
        pool.borrow().iter().cloned().partition(|upstream| upstream.is_ready());
    // A TLS hello can be sent to several servers: nothing happens until the client answers one.
    let first_to_answer =
        |upstreams: Pool| race(upstreams.into_iter().map(|upstream| greet(upstream, &hello)).collect());
    let (upstream, mut server, answer) = match first_to_answer(ready).await {
        Ok(won) => won,
        Err(_) => first_to_answer(others).await.map_err(|_| ErrorKind::HostUnreachable)?,
    };
    client.write_all(&answer).await?;
    tokio::select! {
        copied = copy_bidirectional(&mut client, &mut server) => copied.map(drop),
        () = abandoned(&upstream, &pool) => Ok(()),
    }
}

/// The client's first TLS record, or its first bytes if it speaks something else.
async fn read_hello(client: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut hello = vec![0; 5];
    client.read_exact(&mut hello).await?;
    if let [TLS_HANDSHAKE, _, _, high, low] = hello[..] {
        hello.resize(5 + usize::from(u16::from_be_bytes([high, low])), 0);
        client.read_exact(&mut hello[5..]).await?;
    }
    Ok(hello)
}

async fn greet(upstream: Arc<Upstream>, hello: &[u8]) -> io::Result<(Arc<Upstream>, TcpStream, Vec<u8>)> {
    let exchange = async {
        let mut server = TcpStream::connect((upstream.endpoint.host(), upstream.endpoint.port())).await?;
        server.set_nodelay(true)?;
        // When a VIP moves, the checks pass, but its new holder has never heard of this connection.
        setsockopt(&server, sockopt::KeepAlive, &true)?;
        setsockopt(&server, sockopt::TcpKeepIdle, &10)?;
        setsockopt(&server, sockopt::TcpKeepInterval, &5)?;
        server.write_all(hello).await?;
        let mut answer = Vec::with_capacity(4096);
        match server.read_buf(&mut answer).await? {
            0 => Err(io::Error::from(ErrorKind::UnexpectedEof)),
            _ => Ok((server, answer)),
        }
    };
    let (server, answer) = timeout(ANSWER_DEADLINE, exchange).await??;
    Ok((upstream, server, answer))
}

/// Ends once the server is gone and another is ready. With no other, the connection is the best hope.
async fn abandoned(upstream: &Upstream, pool: &watch::Receiver<Pool>) {
    let mut health = upstream.health.subscribe();
    loop {
        let _ = health.wait_for(|health| *health == Health::Gone).await;
        if pool.borrow().iter().any(|other| other.is_ready()) {
            return;
        }
        sleep(Duration::from_secs(1)).await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    const HELLO: &[u8] = &[TLS_HANDSHAKE, 3, 1, 0, 2, 7, 7];

    async fn listener() -> (TcpListener, Arc<Upstream>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let upstream = Upstream::start(listener.local_addr().unwrap().to_string().parse().unwrap());
        (listener, upstream)
    }

    #[tokio::test]
    async fn a_frozen_server_is_passed_over_and_a_gone_one_loses_its_connections() {
        // It is never accepted from, as when its process is stopped.
        let (_frozen_socket, frozen) = listener().await;
        let (live_socket, live) = listener().await;
        let (front, _) = listener().await;
        let (_pool, current) = watch::channel(vec![frozen, live.clone()]);
        let mut client = TcpStream::connect(front.local_addr().unwrap()).await.unwrap();
        tokio::spawn(serve(front.accept().await.unwrap().0, current));
        client.write_all(HELLO).await.unwrap();

        let (mut server, _) = live_socket.accept().await.unwrap();
        assert_eq!(read_hello(&mut server).await.unwrap(), HELLO);
        server.write_u8(42).await.unwrap();
        assert_eq!(client.read_u8().await.unwrap(), 42);

        live.health.send_replace(Health::Gone);
        assert_eq!(timeout(HELLO_DEADLINE, client.read(&mut [0])).await.unwrap().unwrap(), 0);
    }
}
