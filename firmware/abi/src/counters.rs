//! What a NIC counts.

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// A NIC's counters since it started. New ones are only ever appended.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        #[repr(C)]
        #[non_exhaustive]
        pub struct Counters { $($(#[$doc])* pub $name: u64,)* }

        impl Counters {
            /// Each counter with its name.
            pub fn named(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($name), self.$name)),*].into_iter()
            }
        }
    };
}

counters! {
    /// Descriptors taken from work queues, not counting commands.
    descriptors,
    /// Operations that this NIC applied straight to a shared window, or to one of its own.
    direct_operations,
    /// Requests sent to a target's NIC. A long operation takes several.
    requests_sent,
    /// Puts served as the target.
    puts_served,
    /// Gets served as the target.
    gets_served,
    /// Atomic requests served as the target.
    atomics_served,
    /// Requests refused as the target.
    requests_refused,
    /// Notifications delivered to this host.
    notifications,
    /// Frames taken from links.
    frames_received,
    /// Frames that broke the protocol.
    frames_malformed,
    /// Completions written, not counting commands.
    completions,
    /// Operations that ended in an error completion.
    errors,
    /// Interrupts raised.
    interrupts,
    /// Atomic elements found in the cache.
    cache_hits,
    /// Atomic elements that needed a read of host memory.
    cache_misses,
    /// Atomic elements that shared another's read.
    cache_merges,
    /// Lines dropped to make room.
    cache_evictions,
    /// Lines whose dirty bytes were written to the host.
    cache_write_backs,
    /// Times that a miss found no free slot, or the bus busy.
    cache_stalls,
    /// Times that work waited for room in a completion queue.
    completion_queue_full,
    /// Times that work waited for room on a link.
    link_full,
    /// Times that work waited for an entry in the table of operations in flight.
    in_flight_full,
    /// Peers that left or crashed.
    peers_lost,
    /// Datagrams sent.
    datagrams_sent,
    /// Datagrams that passed every check.
    datagrams_received,
    /// Datagrams dropped because they broke the format.
    datagrams_malformed,
    /// Datagrams dropped because they lacked this NIC's key.
    datagrams_unkeyed,
    /// Datagrams dropped because their checksum was wrong.
    datagrams_corrupt,
    /// Datagrams dropped because they were from or for another incarnation, or from a lost peer.
    datagrams_stale,
    /// Frames sent again.
    frames_resent,
    /// Frames dropped because they had arrived before.
    frames_duplicate,
    /// Frames dropped for want of a buffer. Their sender repeats them.
    frames_deferred,
    /// Times that a silent peer was asked for an answer.
    probes,
    /// Peers given up because they did not answer in time.
    peers_timed_out,
    /// Messages sent or announced.
    messages_sent,
    /// Messages delivered to a receive.
    messages_received,
    /// Messages that came before their receive.
    messages_unexpected,
    /// Times that a peer's messages had to wait for memory, or for their port to open.
    messages_held,
    /// Messages announced, whose payload waited for their receive.
    rendezvous,
    /// Messages that this NIC read straight from their sender's memory.
    messages_read,
    /// Times that a peer's state was fetched from host memory.
    peers_paged_in,
    /// Bytes of payload that came on a TCP stream.
    bytes_streamed,
}
