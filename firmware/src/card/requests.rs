//! The requests by which clients come and go.

use ferrule_abi::datagram::{self, Contact};
use ferrule_abi::mailbox::{
    Code, Description, Division, Grant, Introduction, Opening, Socket, Verdict, word,
};
use ferrule_abi::{Peer, Presence};
use zerocopy::{FromBytes, IntoBytes};

use super::client::{Reservation, Tenancy};
use super::mailbox::{self, Body, Request};
use super::port::Route;
use super::{Board, Card, DATAGRAM_BYTES, PACKET_HEADERS, Share, Sizes, rescue};

impl<B: Board> Card<B> {
    #[cold]
    #[inline(never)]
    pub(super) fn answer(&mut self, serial: u32) {
        let result = mailbox::request(&self.board).and_then(|request| self.serve(&request));
        mailbox::reply(&mut self.board, serial, &result);
    }

    fn serve(&mut self, request: &Request) -> Result<Body, Verdict> {
        let client = request.client;
        match request.code {
            Code::Describe => return mailbox::body(&self.describe()),
            Code::Open => return mailbox::body(&self.open(request.argument()?)?),
            Code::Boot => {
                let Tenancy::Reserved(reservation) = *self.tenancy(client)? else {
                    return Err(Verdict::Malformed);
                };
                let (share, start) = (self.share(client), request.argument()?);
                *self.tenancy(client)? = Tenancy::start(&mut self.board, share, reservation, start);
            }
            Code::Introduce => {
                let (first, introductions) = request.numbered()?;
                self.introduce(client, first, introductions)?;
            }
            Code::Stop => self.stop(client, request.argument()?)?,
            Code::ReadCounters => return self.read_counters(client, request.argument()?),
            Code::ReadLog => return self.rescue.serve(&mut self.board, request),
            _ if self.open_clients() != 0 => return Err(Verdict::InUse),
            Code::Divide => {
                let Division { session, clients } = request.argument()?;
                let clients = u8::try_from(clients).ok().filter(|n| (1..=B::CLIENTS).contains(n));
                self.clients = clients.ok_or(Verdict::NoClient)?;
                self.board.write(word::SESSION, session);
            }
            Code::SetNetwork => {
                if !self.board.set_network(request.argument()?) {
                    return Err(Verdict::BadNetwork);
                }
            }
            Code::BeginUpdate | Code::WriteImage | Code::CommitUpdate | Code::ConfirmImage => {
                return self.rescue.serve(&mut self.board, request);
            }
        }
        Ok(Body::new())
    }

    fn describe(&self) -> Description {
        Description {
            max_clients: B::CLIENTS,
            clients: self.clients,
            contexts: B::CONTEXTS,
            open: self.open_clients(),
            network: self.board.network(),
            ..rescue::describe(&self.board)
        }
    }

    fn open_clients(&self) -> u16 {
        self.tenancies
            .iter()
            .rfold(0, |bits, tenancy| bits << 1 | u16::from(!matches!(tenancy, Tenancy::Free)))
    }

    fn tenancy(&mut self, client: u8) -> Result<&mut Tenancy<B>, Verdict> {
        self.tenancies.get_mut(usize::from(client)).ok_or(Verdict::Malformed)
    }

    fn share(&self, client: u8) -> Share {
        let contexts = B::CONTEXTS / u16::from(self.clients);
        let first_context = u16::from(client) * contexts;
        Share { client, clients: self.clients, first_context, contexts }
    }

    fn open(&mut self, opening: Opening) -> Result<Grant, Verdict> {
        if opening.own_number() >= opening.peers || opening.timeout_ms == 0 {
            return Err(Verdict::Malformed);
        }
        let client = self.open_clients().trailing_ones() as u8;
        if client >= self.clients {
            return Err(Verdict::NoClient);
        }
        let share = self.share(client);
        let bytes = (opening.mtu as usize).saturating_sub(PACKET_HEADERS).min(DATAGRAM_BYTES);
        let payload = datagram::payload_for(bytes).ok_or(Verdict::Malformed)? as u32;
        // A NIC of no job knows a sender only by searching its residents.
        let suits = |it: &Sizes| it.residents == opening.peers || opening.rank != Opening::NO_JOB;
        let sizes = self.board.sizes(share, opening.peers, payload).filter(suits);
        let sizes = sizes.ok_or(Verdict::TooManyPeers)?;
        let port = self.board.listen(client).ok_or(Verdict::BadNetwork)?;
        let socket = Socket { ip: self.board.network().ip, port };
        let contact =
            Contact { key: opening.key, incarnation: opening.incarnation, payload: sizes.payload };
        let reservation = Reservation { opening, contact, sizes };
        *self.tenancy(client)? = Tenancy::Reserved(reservation);
        self.loopback.sockets[usize::from(client)] = Some(socket);
        Ok(Grant {
            introduction: Introduction { contact, socket, reserved: 0 },
            client: client.into(),
            first_context: share.first_context,
            contexts: share.contexts,
            spill_bytes: reservation.spill_bytes(),
        })
    }

    fn introduce(&mut self, client: u8, first: Peer, bytes: &[u8]) -> Result<(), Verdict> {
        let own_ip = self.board.network().ip;
        let client = self.tenancies.get_mut(usize::from(client)).and_then(Tenancy::client);
        let client = client.filter(|client| client.presence == Presence::Present);
        let client = client.ok_or(Verdict::Malformed)?;
        let entries = bytes.chunks(size_of::<Introduction>());
        for (peer, entry) in (first..=Peer::MAX).zip(entries) {
            let Introduction { contact, socket, .. } =
                Introduction::read_from_bytes(entry).map_err(|_| Verdict::Malformed)?;
            let route = client.routes.get_mut(peer as usize);
            // The NIC's flows with a peer outlive a second introduction, and the transport's do not.
            let route = route.filter(|route| matches!(route, Route::Unknown));
            *route.ok_or(Verdict::Malformed)? = match self.loopback.route_to(socket, own_ip) {
                Route::Unknown => return Err(Verdict::BadNetwork),
                route => route,
            };
            client.introduce(peer, contact);
        }
        Ok(())
    }

    fn read_counters(&mut self, client: u8, offset: u32) -> Result<Body, Verdict> {
        let client = self.tenancy(client)?.client().ok_or(Verdict::NoClient)?;
        let mut body = mailbox::body(&[client.rank, client.routes.len() as u32])?;
        let counters = client.nic.counters();
        let rest = counters.as_bytes().iter().skip(offset as usize);
        body.extend(rest.copied().take(body.capacity() - body.len()));
        Ok(body)
    }

    fn stop(&mut self, client: u8, presence: u32) -> Result<(), Verdict> {
        let left = presence == Presence::Left as u32;
        let tenancy = self.tenancies.get_mut(usize::from(client)).ok_or(Verdict::Malformed)?;
        let presence = if left { Presence::Left } else { Presence::Crashed };
        if tenancy.stop(&mut self.board, presence) { Ok(()) } else { Err(Verdict::Again) }
    }
}
