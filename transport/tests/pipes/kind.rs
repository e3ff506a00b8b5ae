//! The kinds of pipe, and how to make a pair of each. Everything stays on loopback.

use std::net::{Ipv4Addr, TcpListener, TcpStream};

use anyccl_transport::{Dial, Options, Transport};

use crate::end::End;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Tcp,
    /// Only as a [`pair`](Kind::pair).
    Striped,
    SharedMemory,
    /// By the protocol that is made for RDMA.
    Fabric,
    /// By writes to a ring, if the provider is one over TCP.
    FabricRing,
}

pub fn sockets() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let caller = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let callee = listener.accept().unwrap().0;
    caller.set_nodelay(true).and(callee.set_nodelay(true)).unwrap();
    (caller, callee)
}

pub fn handing_out(sockets: Vec<TcpStream>) -> Dial {
    let mut sockets: Vec<_> = sockets.into_iter().map(Some).collect();
    Box::new(move |number| Ok(Box::new(sockets[number - 1].take().unwrap())))
}

/// The ends of a TCP pipe, with the number of sockets that each asks for.
pub fn with_dials(asked: [Option<usize>; 2], [first, second]: [Dial; 2]) -> [End; 2] {
    let transports = asked.map(|sockets| Transport::new(&Options { sockets, ..Kind::Tcp.options() }, true).unwrap());
    let (near, far) = sockets();
    [(0, near, first), (1, far, second)].map(|(end, socket, dial)| {
        let peer = transports[1 - end].card();
        End::new(transports[end].open_with(Box::new(socket), Some(dial), &peer, false, end == 0).unwrap())
    })
}

impl Kind {
    fn options(self) -> Options {
        // The run over soft RoCE names another provider and adapter.
        let fabric = std::env::var("ANYCCL_TEST_FABRIC").unwrap_or("tcp lo".into());
        let (provider, adapter) = fabric.split_once(' ').unwrap();
        let network = if self.is_fabric() { format!("libfabric:{provider}") } else { "socket".into() };
        let adapters = Some(format!("={adapter}").parse().unwrap());
        Options { network: Some(network), adapters, posts_receives: self == Self::Fabric, ..Options::default() }
    }

    pub fn is_fabric(self) -> bool {
        matches!(self, Self::Fabric | Self::FabricRing)
    }

    pub fn transport(self) -> Transport {
        Transport::new(&self.options(), self != Self::SharedMemory).unwrap()
    }

    /// The peer has the same options, and so the same card.
    pub fn open_on(self, transport: &Transport, socket: TcpStream, is_lower: bool) -> End {
        End::new(transport.open(Box::new(socket), &transport.card(), self == Self::SharedMemory, is_lower).unwrap())
    }

    pub fn open(self, socket: TcpStream, is_lower: bool) -> End {
        self.open_on(&self.transport(), socket, is_lower)
    }

    pub fn pair(self, first_is_lower: bool) -> (End, End) {
        if self == Self::Striped {
            let (firsts, seconds): (Vec<_>, Vec<_>) = [sockets(), sockets()].into_iter().unzip();
            return with_dials([Some(3), None], [firsts, seconds].map(handing_out)).into();
        }
        let (first, second) = sockets();
        (self.open(first, first_is_lower), self.open(second, !first_is_lower))
    }
}
