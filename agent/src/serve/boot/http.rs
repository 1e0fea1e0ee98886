//! Plain HTTP for scripts and images. Each connection has a thread, so that the kernel can send a file without
//! a copy, which hyper cannot, and a slow disk holds up no other request.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, TcpStream};
use std::time::{Duration, Instant};

use hyper::StatusCode;
use nix::sys::sendfile::sendfile64;
use tokio::net::TcpListener;

use super::answer::{self, Body};
use super::progress::Stage;
use crate::model::boot_image::{KERNEL, ROOT};
use crate::net::server::{self, Limits};
use crate::serve::Shared;

/// The threads stay below the runtime's 512.
const LIMITS: Limits = Limits {
    connections: 400,
    guaranteed_per_address: 4,
    time: Duration::from_secs(3600),
    head_bytes: 8 << 10,
};
const TIME_TO_ASK: Duration = Duration::from_secs(10);
const LONGEST_STALL: Duration = Duration::from_secs(60);
/// After each, the view learns that the transfer lives.
const CHUNK_BYTES: usize = 4 << 20;

pub async fn serve(listener: TcpListener, shared: Shared) {
    server::accept_within(listener, LIMITS, |stream, peer| {
        let (shared, deadline) = (shared.clone(), Instant::now() + LIMITS.time);
        async move {
            let stream = stream.into_std()?;
            tokio::task::spawn_blocking(move || Connection { stream, peer, shared, deadline }.serve()).await?
        }
    })
    .await;
}

pub(super) struct Request<'a> {
    pub path: &'a str,
    wants_body: bool,
    keeps_open: bool,
}

impl<'a> Request<'a> {
    /// `None` unless it is a whole GET or HEAD.
    pub fn parse(head: &'a [u8]) -> Option<Self> {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut request = httparse::Request::new(&mut headers);
        request.parse(head).ok().filter(httparse::Status::is_complete)?;
        let method = request.method.filter(|method| ["GET", "HEAD"].contains(method))?;
        let closes = |header: &httparse::Header<'_>| {
            header.name.eq_ignore_ascii_case("connection") && header.value.eq_ignore_ascii_case(b"close")
        };
        let keeps_open = request.version == Some(1) && !request.headers.iter().any(closes);
        Some(Self { path: request.path?, wants_body: method == "GET", keeps_open })
    }
}

struct Connection {
    stream: TcpStream,
    peer: IpAddr,
    shared: Shared,
    deadline: Instant,
}

impl Connection {
    /// It is kept open, since older UEFI sends its HEAD and its GET on one, whatever it is told.
    fn serve(&self) -> io::Result<()> {
        self.stream.set_nonblocking(false)?;
        self.stream.set_nodelay(true)?;
        self.stream.set_write_timeout(Some(LONGEST_STALL))?;
        let mut reader = BufReader::new(Until(&self.stream, self.deadline));
        loop {
            reader.get_mut().1 = self.deadline.min(Instant::now() + TIME_TO_ASK);
            let (mut head, mut limited) = (Vec::new(), reader.by_ref().take(LIMITS.head_bytes as u64));
            while !head.ends_with(b"\n\r\n")
                && !head.ends_with(b"\n\n")
                && limited.read_until(b'\n', &mut head)? > 0
            {}
            if head.is_empty() || !self.respond(&head)? {
                return Ok(());
            }
        }
    }

    /// Tells whether another request may follow.
    fn respond(&self, head: &[u8]) -> io::Result<bool> {
        let Some(Request { path, wants_body, keeps_open }) = Request::parse(head) else {
            return self.send_head(StatusCode::BAD_REQUEST, 0).map(|()| false);
        };
        let body = answer::file(&mut self.shared.lock(), path, self.peer, Instant::now());
        match &body {
            Some(Body::Bytes(bytes)) => {
                self.send_head(StatusCode::OK, bytes.len() as u64)?;
                (&self.stream).write_all(if wants_body { bytes } else { &[] })?;
            }
            Some(Body::OfImage { image, name, mac }) => match image.file(name) {
                Some((file, length)) => {
                    self.send_head(StatusCode::OK, length)?;
                    if wants_body {
                        self.send_file(file, length, mac)?;
                        self.shared.lock().boot.progress.fetches(mac, stage_after(name), Instant::now());
                    }
                }
                None => self.send_head(StatusCode::NOT_FOUND, 0)?,
            },
            None => self.send_head(StatusCode::NOT_FOUND, 0)?,
        }
        Ok(keeps_open)
    }

    fn send_head(&self, code: StatusCode, length: u64) -> io::Result<()> {
        let head = format!("HTTP/1.1 {code}\r\nContent-Length: {length}\r\nCache-Control: no-store\r\n\r\n");
        (&self.stream).write_all(head.as_bytes())
    }

    fn send_file(&self, file: &File, length: u64, mac: &str) -> io::Result<()> {
        let mut sent = 0;
        while let Some(left @ 1..) = length.checked_sub(u64::try_from(sent).unwrap_or(length)) {
            let count = usize::try_from(left).map_or(CHUNK_BYTES, |left| left.min(CHUNK_BYTES));
            if Instant::now() > self.deadline || sendfile64(&self.stream, file, Some(&mut sent), count)? == 0
            {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            self.shared.lock().boot.progress.fetches(mac, None, Instant::now());
        }
        Ok(())
    }
}

/// A loader takes the initrd after the kernel.
fn stage_after(name: &str) -> Option<Stage> {
    match name {
        KERNEL => None,
        ROOT => Some(Stage::Root),
        _ => Some(Stage::Kernel),
    }
}

/// Reads until a deadline, which no trickle of bytes can put off.
struct Until<'a>(&'a TcpStream, Instant);

impl Read for Until<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // A time of zero is an error.
        self.0.set_read_timeout(Some(self.1.saturating_duration_since(Instant::now())))?;
        self.0.read(buffer)
    }
}
