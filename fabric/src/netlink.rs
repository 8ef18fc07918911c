//! One request to the kernel, and its answers.

use std::io;

use netlink_packet_core::{
    DoneBuffer, Emitable, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NetlinkHeader,
};
use netlink_sys::Socket;

pub(crate) fn bytes(message: &impl Emitable) -> Vec<u8> {
    let mut bytes = vec![0; message.buffer_len()];
    message.emit(&mut bytes);
    bytes
}

/// Sends one message and returns the bodies of its answers.
pub(crate) fn request(
    socket: &Socket,
    kind: u16,
    flags: u16,
    body: &[u8],
) -> io::Result<Vec<Vec<u8>>> {
    let mut header = NetlinkHeader::default();
    header.length = u32::try_from(header.buffer_len() + body.len()).map_err(io::Error::other)?;
    header.message_type = kind;
    header.flags = flags | NLM_F_REQUEST;
    socket.send(&[&bytes(&header), body].concat(), 0)?;

    let mut answers = Vec::new();
    loop {
        let (datagram, _) = socket.recv_from_full()?;
        let mut rest = &datagram[..];
        while !rest.is_empty() {
            let message = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
            if matches!(message.message_type(), NLMSG_ERROR | NLMSG_DONE) {
                // Both begin with an error number, which is 0 for success.
                let end = DoneBuffer::new_checked(message.payload()).map_err(io::Error::other)?;
                return match end.code() {
                    0 => Ok(answers),
                    code => Err(io::Error::from_raw_os_error(-code)),
                };
            }
            answers.push(message.payload().to_vec());
            let length = (message.length() as usize).next_multiple_of(4);
            rest = rest.get(length..).unwrap_or_default();
        }
    }
}
