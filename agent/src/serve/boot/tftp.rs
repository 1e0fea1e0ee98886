//! TFTP, for firmware that fetches iPXE.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use async_tftp::packet::Error;
use async_tftp::server::{Handler, TftpServerBuilder};
use bytes::Bytes;
use futures_util::io::{AsyncRead, Cursor, Sink};

use super::answer;
use crate::serve::Shared;

pub const PORT: u16 = 69;
/// Firmware first asks for the size, and leaves that transfer to time out.
const MOST_TRANSFERS: usize = 512;
const MOST_PER_ADDRESS: usize = 8;
const LONGEST_TRANSFER: Duration = Duration::from_secs(120);
/// The most that one Ethernet frame holds. Firmware does not join fragments.
const LARGEST_BLOCK: u16 = 1468;

pub async fn serve(socket: UdpSocket, shared: Shared) -> async_tftp::Result<()> {
    let builder =
        TftpServerBuilder::with_handler(Loaders { shared, transfers: Vec::new() }).std_socket(socket)?;
    let builder = builder.block_size_limit(LARGEST_BLOCK).window_size_limit(8);
    builder
        .ignore_client_timeout()
        .timeout(Duration::from_secs(1))
        .max_send_retries(5)
        .build()
        .await?
        .serve()
        .await
}

struct Loaders {
    shared: Shared,
    transfers: Vec<Weak<IpAddr>>,
}

struct Transfer {
    bytes: Cursor<Bytes>,
    began: Instant,
    /// Counts for as long as it lives.
    _peer: Arc<IpAddr>,
}

impl Handler for Loaders {
    type Reader = Transfer;
    type Writer = Sink;

    async fn read_req_open(
        &mut self,
        client: &SocketAddr,
        path: &Path,
    ) -> Result<(Transfer, Option<u64>), Error> {
        let (peer, began) = (Arc::new(client.ip()), Instant::now());
        self.transfers.retain(|transfer| transfer.strong_count() > 0);
        let own = self.transfers.iter().filter_map(Weak::upgrade).filter(|other| *other == peer).count();
        if own >= MOST_PER_ADDRESS || self.transfers.len() >= MOST_TRANSFERS {
            return Err(Error::Msg("too many transfers at once".to_owned()));
        }
        let bytes = answer::loader(&mut self.shared.lock(), &path.to_string_lossy(), *peer, began)
            .ok_or(Error::FileNotFound)?;
        self.transfers.push(Arc::downgrade(&peer));
        let length = bytes.len() as u64;
        Ok((Transfer { bytes: Cursor::new(bytes), began, _peer: peer }, Some(length)))
    }

    async fn write_req_open(&mut self, _: &SocketAddr, _: &Path, _: Option<u64>) -> Result<Sink, Error> {
        Err(Error::PermissionDenied)
    }
}

impl AsyncRead for Transfer {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if self.began.elapsed() > LONGEST_TRANSFER {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        Pin::new(&mut self.bytes).poll_read(context, buffer)
    }
}
