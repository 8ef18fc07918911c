//! Whose socket is at the other end of a connection on loopback.

use std::net::{IpAddr, SocketAddr};
use std::{fs, io};

/// The user that has the socket `peer`, which is connected to `own`. `None` if it has been closed.
pub(super) fn user_of(peer: SocketAddr, own: SocketAddr) -> io::Result<Option<u32>> {
    let IpAddr::V4(peer_address) = peer.ip() else { return Ok(None) };
    let IpAddr::V4(own_address) = own.ip() else { return Ok(None) };
    // An IPv6 socket can connect to an IPv4 address too. The kernel prints each word in the host's byte order.
    for (table, prefix) in [("tcp", ""), ("tcp6", "0000000000000000FFFF0000")] {
        let ends =
            [(peer_address, peer.port()), (own_address, own.port())].map(|(address, port)| {
                format!("{prefix}{:08X}:{port:04X}", u32::from_ne_bytes(address.octets()))
            });
        for row in fs::read_to_string(format!("/proc/thread-self/net/{table}"))?.lines() {
            let fields: Vec<_> = row.split_whitespace().collect();
            // A socket that its owner has closed has no inode, and is listed as root's.
            if let [_, local, remote, _, _, _, _, user, _, inode, ..] = fields[..]
                && [local, remote] == ends
                && inode != "0"
            {
                return Ok(user.parse().ok());
            }
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_socket_has_a_user_in_either_family_until_it_is_closed() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let own = listener.local_addr().unwrap();
        for host in ["127.0.0.1", "::ffff:127.0.0.1"] {
            let client = TcpStream::connect((host, own.port())).unwrap();
            let (_accepted, peer) = listener.accept().unwrap();
            assert_eq!(user_of(peer, own).unwrap(), Some(nix::unistd::geteuid().as_raw()));
            drop(client);
            assert_eq!(user_of(peer, own).unwrap(), None);
        }
    }
}
