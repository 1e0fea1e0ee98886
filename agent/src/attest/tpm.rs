//! The few TPM 2.0 commands that open a credential. None stores anything in the TPM, or clears it.

use std::fs::OpenOptions;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use bytes::Buf;

use super::public;
use super::wire::{sized, take_sized};
use crate::model::{Binary, Challenge, Problem, PublicKey, Reason};

const ENDORSEMENT_HIERARCHY: u32 = 0x4000_000b;
const NO_HANDLE: u32 = 0x4000_0007;
const EMPTY_PASSWORD: u32 = 0x4000_0009;
/// Where makers store the RSA endorsement key, which takes seconds or minutes to derive anew.
const STORED_ENDORSEMENT_KEY: u32 = 0x8101_0001;
const HEADER_BYTES: usize = 10;
const LARGEST_ANSWER: usize = 4096;
/// As long as the kernel gives a TPM to make a key.
const LONGEST_COMMAND: Duration = Duration::from_secs(300);
/// TPM_RC_YIELDED, TPM_RC_TESTING and TPM_RC_RETRY.
const SEND_AGAIN: [u32; 3] = [0x908, 0x90a, 0x922];

#[derive(Clone, Copy, Debug)]
enum Command {
    CreatePrimary = 0x131,
    ActivateCredential = 0x147,
    PolicySecret = 0x151,
    FlushContext = 0x165,
    ReadPublic = 0x173,
    StartAuthSession = 0x176,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0} failed with {1:#x}")]
    Refused(String, u32),
    #[error("its answer is not that of a TPM 2.0")]
    Garbled,
}

pub trait Channel: Read + Write + Send {}

impl<T: Read + Write + Send> Channel for T {}

struct Connection {
    channel: Box<dyn Channel>,
    /// Behind a socket nothing frees them when it closes.
    handles: Vec<u32>,
}

struct Key {
    handle: u32,
    area: Vec<u8>,
}

pub struct Tpm {
    connection: Connection,
    endorsement: Key,
    attestation: Key,
}

impl Tpm {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let kind = path.metadata()?.file_type();
        if kind.is_char_device() {
            return Self::over(Box::new(OpenOptions::new().read(true).write(true).open(path)?));
        }
        // A file or a disk that was named by mistake is never written to.
        if !kind.is_socket() {
            return Err(io::Error::other("it is neither a character device nor a socket").into());
        }
        let socket = UnixStream::connect(path)?;
        socket.set_read_timeout(Some(LONGEST_COMMAND))?;
        Self::over(Box::new(socket))
    }

    pub fn over(channel: Box<dyn Channel>) -> Result<Self, Error> {
        let mut connection = Connection { channel, handles: Vec::new() };
        let endorsement = match connection.read_public(STORED_ENDORSEMENT_KEY) {
            Ok(key) if public::modulus(&key.area).is_some() => key,
            Ok(_) | Err(Error::Refused(..)) => connection.create_primary(&public::endorsement_template())?,
            Err(error) => return Err(error),
        };
        let attestation = connection.create_primary(&public::attestation_template())?;
        Ok(Self { connection, endorsement, attestation })
    }

    pub fn public(&self) -> PublicKey {
        let [endorsement, attestation] =
            [&self.endorsement, &self.attestation].map(|key| Binary(key.area.clone()));
        PublicKey::Tpm { endorsement, attestation }
    }

    pub fn activate(&mut self, challenge: &Challenge) -> Result<Vec<u8>, Error> {
        let Self { connection, endorsement, attestation } = self;
        let mut nonce = [0; 16];
        aws_lc_rs::rand::fill(&mut nonce).map_err(io::Error::other)?;
        // No salt; a policy session; no cipher; SHA-256.
        let kind = [&sized(&nonce)[..], &sized(&[]), &[0x01, 0x00, 0x10, 0x00, 0x0b]].concat();
        let answer = connection.send(Command::StartAuthSession, &[NO_HANDLE; 2], &[], &kind)?;
        let session = connection.keep_handle(&mut &*answer)?;
        // Three empty buffers, and no expiry.
        connection.send(
            Command::PolicySecret,
            &[ENDORSEMENT_HIERARCHY, session],
            &[EMPTY_PASSWORD],
            &[0; 10],
        )?;
        let answer = connection.send(
            Command::ActivateCredential,
            &[attestation.handle, endorsement.handle],
            &[EMPTY_PASSWORD, session],
            &[sized(&challenge.credential.0), sized(&challenge.encrypted.0)].concat(),
        )?;
        // It has ended, and its handle may soon be another program's.
        connection.handles.retain(|handle| *handle != session);
        Ok(take_sized(&mut parameters(&answer)?).ok_or(Error::Garbled)?.to_vec())
    }
}

impl Connection {
    fn read_public(&mut self, handle: u32) -> Result<Key, Error> {
        let answer = self.send(Command::ReadPublic, &[handle], &[], &[])?;
        Ok(Key { handle, area: take_sized(&mut &*answer).ok_or(Error::Garbled)?.to_vec() })
    }

    /// The same template gives the same key each time.
    fn create_primary(&mut self, template: &[u8]) -> Result<Key, Error> {
        // No password and no data; the template; no outside data and no PCRs.
        let input = [sized(&[0; 4]), sized(template), vec![0; 6]].concat();
        let answer =
            self.send(Command::CreatePrimary, &[ENDORSEMENT_HIERARCHY], &[EMPTY_PASSWORD], &input)?;
        let mut rest = &*answer;
        let handle = self.keep_handle(&mut rest)?;
        Ok(Key { handle, area: take_sized(&mut parameters(rest)?).ok_or(Error::Garbled)?.to_vec() })
    }

    fn keep_handle(&mut self, answer: &mut &[u8]) -> Result<u32, Error> {
        let handle = answer.try_get_u32().map_err(|_| Error::Garbled)?;
        self.handles.push(handle);
        Ok(handle)
    }

    /// Gives what follows the answer's header.
    fn send(
        &mut self,
        command: Command,
        handles: &[u32],
        sessions: &[u32],
        input: &[u8],
    ) -> Result<Vec<u8>, Error> {
        let length = |bytes: usize| u32::try_from(bytes).unwrap_or(u32::MAX).to_be_bytes();
        let mut body: Vec<_> = handles.iter().flat_map(|handle| handle.to_be_bytes()).collect();
        if !sessions.is_empty() {
            // No nonce, no attributes and no HMAC.
            let area: Vec<_> =
                sessions.iter().flat_map(|it| [&it.to_be_bytes()[..], &[0; 5]].concat()).collect();
            body.extend([&length(area.len())[..], &area].concat());
        }
        body.extend(input);
        let tag: &[u8] = if sessions.is_empty() { &[0x80, 0x01] } else { &[0x80, 0x02] };
        let message =
            [tag, &length(HEADER_BYTES + body.len()), &(command as u32).to_be_bytes(), &body].concat();
        let mut waits = (0..8).map(|attempt| Duration::from_millis(20 << attempt));
        loop {
            match (self.exchange(&message)?, waits.next()) {
                ((0, answer), _) => return Ok(answer),
                ((code, _), Some(wait)) if SEND_AGAIN.contains(&code) => std::thread::sleep(wait),
                ((code, _), _) => return Err(Error::Refused(format!("{command:?}"), code)),
            }
        }
    }

    /// A device gives the answer in one read, and a socket perhaps in several.
    fn exchange(&mut self, message: &[u8]) -> Result<(u32, Vec<u8>), Error> {
        self.channel.write_all(message)?;
        let (mut answer, mut buffer) = (Vec::new(), [0; LARGEST_ANSWER]);
        loop {
            let count = self.channel.read(&mut buffer)?;
            answer.extend(buffer.iter().take(count));
            if let Some((mut header, body)) = answer.split_at_checked(HEADER_BYTES) {
                let (tag, length, code) = (header.get_u16(), header.get_u32() as usize, header.get_u32());
                if ![0x8001, 0x8002].contains(&tag) || !(answer.len()..=LARGEST_ANSWER).contains(&length) {
                    return Err(Error::Garbled);
                } else if length == answer.len() {
                    return Ok((code, body.to_vec()));
                }
            }
            if count == 0 {
                return Err(Error::Garbled);
            }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        for handle in std::mem::take(&mut self.handles) {
            let _ = self.send(Command::FlushContext, &[], &[], &handle.to_be_bytes());
        }
    }
}

/// Those of an answer to a command with sessions, which has their length in front.
fn parameters(answer: &[u8]) -> Result<&[u8], Error> {
    answer.get(4..).ok_or(Error::Garbled)
}

impl Error {
    pub fn at(&self, device: &Path) -> Problem {
        const OR_DISK: &str = "or set `tpm-device: none`, for a key on the disk";
        let (cause, next) = match self {
            // TPM_RC_BAD_AUTH and TPM_RC_AUTH_FAIL, for the first session.
            Self::Refused(_, 0x9a2 | 0x98e) => (
                "its endorsement hierarchy has a password",
                "remove that with `tpm2_changeauth -c endorsement -p PASSWORD`",
            ),
            Self::Refused(_, 0x921) => {
                ("it is in lockout", "wait, or end that with `tpm2_dictionarylockout -c`")
            }
            Self::Refused(_, 0x902 | 0x903 | 0x905) => {
                ("it has no room for a key", "use /dev/tpmrm0, or free some with `tpm2_flushcontext -t`")
            }
            // TPM_RC_HIERARCHY, for the first handle.
            Self::Refused(_, 0x185) => ("its endorsement hierarchy is off", "switch that on in the firmware"),
            Self::Io(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                ("it cannot be used", "run it as root")
            }
            _ => ("it cannot be used", "check tpm-device, and the TPM's settings in the firmware"),
        };
        let message = format!("{}: {cause}: {self}", device.display());
        Problem::new(Reason::IdentityUnavailable, message, format!("{next}; {OR_DISK}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Answers each command with the next code, and gives the commands' codes beside the problem.
    fn refused_with(codes: &'static [u32]) -> (Problem, Vec<u8>) {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        let tpm = std::thread::spawn(move || {
            let answer = |code: &u32| {
                let mut command = [0; LARGEST_ANSWER];
                assert!(theirs.read(&mut command).unwrap() >= HEADER_BYTES);
                theirs.write_all(&[&[0x80, 0x01, 0, 0, 0, 10], &code.to_be_bytes()[..]].concat()).unwrap();
                command[9]
            };
            codes.iter().map(answer).collect()
        });
        (Tpm::over(Box::new(ours)).err().unwrap().at(Path::new("tpm")), tpm.join().unwrap())
    }

    #[test]
    fn a_busy_tpm_is_asked_again_and_one_in_lockout_is_only_reported() {
        let (problem, commands) = refused_with(&[0x18b, 0x922, 0x921]);
        assert!(problem.message.contains("in lockout") && problem.next.contains("tpm2_dictionarylockout"));
        assert_eq!(commands, [0x73, 0x31, 0x31]);
    }

    #[test]
    fn a_file_that_is_named_by_mistake_is_not_written() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert!(Tpm::open(file.path()).err().unwrap().to_string().contains("neither"));
        assert_eq!(file.path().metadata().unwrap().len(), 0);
    }
}
