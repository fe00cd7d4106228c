//! Messages from a process to the one that replaces it, which may be of another version.
//!
//! Format 1: two big-endian 32-bit lengths, a header in JSON, and bytes. A socket, if the message
//! has one, comes with the lengths.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use cotenant_gateway::{Bequest, Passport};
use cotenant_tenancy::TenantId;
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};

pub const VERSION: &str = "1";
const ROOM_FOR_A_SOCKET: usize = rustix::cmsg_space!(ScmRights(1));

pub enum Message {
    Listener(OwnedFd),
    /// There are no more listeners.
    Start {
        pools_up: Vec<String>,
    },
    Bequest(Bequest),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Header {
    Listener,
    Start { pools_up: Vec<String> },
    Script { tenant: TenantId, is_named: bool },
    Client(Box<Passport>),
    Release { client: u64 },
}

pub fn send(mut channel: &UnixStream, message: Message) -> io::Result<()> {
    let (header, socket, bytes) = match message {
        Message::Listener(socket) => (Header::Listener, Some(socket), Vec::new()),
        Message::Start { pools_up } => (Header::Start { pools_up }, None, Vec::new()),
        Message::Bequest(Bequest::Script { tenant, source, is_named }) => {
            (Header::Script { tenant, is_named }, None, source)
        }
        Message::Bequest(Bequest::Client { socket, passport, unread }) => {
            (Header::Client(passport), Some(socket), unread)
        }
        Message::Bequest(Bequest::Release { client }) => {
            (Header::Release { client }, None, Vec::new())
        }
    };
    let header = serde_json::to_vec(&header)?;
    let lengths = [header.len(), bytes.len()].map(|length| (length as u32).to_be_bytes()).concat();
    let sockets = Vec::from_iter(socket.iter().map(AsFd::as_fd));
    let mut room = [MaybeUninit::uninit(); ROOM_FOR_A_SOCKET];
    let mut control = SendAncillaryBuffer::new(&mut room);
    if !sockets.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(&sockets));
    }
    let sent = retry_on_intr(|| {
        sendmsg(channel, &[IoSlice::new(&lengths)], &mut control, SendFlags::NOSIGNAL)
    })?;
    channel.write_all(&[&lengths[sent..], &header, &bytes].concat())
}

/// `None` at the end. A socket for which this process has no room is left out, and so closed.
pub fn receive(mut channel: &UnixStream) -> io::Result<Option<Message>> {
    loop {
        let (mut lengths, mut room) = ([0; 8], [MaybeUninit::uninit(); ROOM_FOR_A_SOCKET]);
        let mut control = RecvAncillaryBuffer::new(&mut room);
        let read = retry_on_intr(|| {
            recvmsg(
                channel,
                &mut [IoSliceMut::new(&mut lengths)],
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            )
        })?;
        if read.bytes == 0 {
            return Ok(None);
        }
        let socket = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
            _ => None,
        });
        channel.read_exact(&mut lengths[read.bytes..])?;
        let lengths = u64::from_be_bytes(lengths);
        let [mut header, mut bytes] =
            [lengths >> 32, lengths & 0xffff_ffff].map(|length| vec![0; length as usize]);
        channel.read_exact(&mut header).and_then(|()| channel.read_exact(&mut bytes))?;
        return Ok(Some(match (serde_json::from_slice(&header)?, socket) {
            (Header::Listener, Some(socket)) => Message::Listener(socket),
            (Header::Start { pools_up }, _) => Message::Start { pools_up },
            (Header::Script { tenant, is_named }, _) => {
                Message::Bequest(Bequest::Script { tenant, source: bytes, is_named })
            }
            (Header::Client(passport), Some(socket)) => {
                Message::Bequest(Bequest::Client { socket, passport, unread: bytes })
            }
            (Header::Release { client }, _) => Message::Bequest(Bequest::Release { client }),
            (Header::Listener | Header::Client(_), None) => continue,
        }));
    }
}
