//! A TCP relay to the database, which can fall silent as a network does.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use crate::support::Switch;

pub struct Relay {
    pub port: u16,
    /// While it is on, bytes vanish, and a connection that has lost some never carries another.
    pub cut: Switch,
    /// The same, for the database's answers alone.
    pub deaf: Switch,
    closed: Switch,
}

impl Relay {
    pub fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (cut, deaf, closed): (Switch, Switch, Switch) = Default::default();
        let own = listener.local_addr().unwrap().port();
        let relay =
            Self { port: own, cut: cut.clone(), deaf: deaf.clone(), closed: closed.clone() };
        thread::spawn(move || {
            for near in listener.incoming().take_while(|_| !closed.is_on()).flatten() {
                let Ok(far) = TcpStream::connect(("127.0.0.1", port)) else { continue };
                let (back, forth) = (near.try_clone().unwrap(), far.try_clone().unwrap());
                let (outward, inward) = ([cut.clone()], [cut.clone(), deaf.clone()]);
                thread::spawn(move || carry(near, forth, &outward));
                thread::spawn(move || carry(far, back, &inward));
            }
        });
        relay
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, faults: &[Switch]) {
    let (mut buffer, mut is_broken) = (vec![0; 1 << 16], false);
    let _ = to.set_nodelay(true);
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        is_broken |= faults.iter().any(Switch::is_on);
        if !is_broken && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.closed.set(true);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
