//! The model's parameters, each declared once with its default and its limits.

mod error;
mod file;
mod presets;
mod shape;
#[cfg(test)]
mod tests;

use ferrule_firmware::Replacement;
use serde::Deserialize;

pub use self::error::ConfigError;

/// The longest delay or cost: one second.
const SECOND: f64 = 1e9;

/// Declares the sections. Each setting gets a field, a default, a builder method and a check.
macro_rules! sections {
    ($(
        $(#[doc = $section_doc:literal])*
        $section:ident: $Section:ident {$(
            $(#[doc = $doc:literal])*
            $(#[serde($($serde:tt)*)])?
            $key:ident, $builder:ident: $type:ty = $default:expr $(, $limits:expr)?;
        )*}
    )*) => {
        /// The parameters of a [`Fabric`](super::Fabric), which checks them against their limits.
        ///
        /// The defaults describe a 100 Gbit/s NIC with a hardware pipeline on PCIe 3 x16. Each
        /// setting has a builder method named after its section and key.
        ///
        /// ```
        /// # use ferrule_hw_model::model::Config;
        /// let built = Config::default().seed(7).cache_size_bytes(4096);
        /// assert_eq!(built, Config::from_toml("seed = 7\n[cache]\nsize_bytes = 4096")?);
        /// # Ok::<(), ferrule_hw_model::model::ConfigError>(())
        /// ```
        #[derive(Clone, Debug, Default, PartialEq, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        #[non_exhaustive]
        pub struct Config {
            version: file::Version,
            preset: presets::Applied,
            /// Decides every random choice of the model.
            pub seed: u64,
            /// Makes the bus and the links refuse, delay and hurry at random, to shake out bugs.
            /// Times then mean nothing.
            pub stalling: bool,
            /// Puts the NICs on a network that may drop datagrams, where they run the firmware's
            /// transport. Otherwise links are lossless, and `transport` and `faults` do not apply.
            pub unreliable: bool,
            $($(#[doc = $section_doc])* pub $section: $Section,)*
        }

        $(
            $(#[doc = $section_doc])*
            #[derive(Clone, Debug, PartialEq, Deserialize)]
            #[serde(default, deny_unknown_fields, expecting = "a section")]
            #[non_exhaustive]
            pub struct $Section {
                $($(#[doc = $doc])* $(#[serde($($serde)*)])? pub $key: $type,)*
            }

            impl Default for $Section {
                fn default() -> Self {
                    Self { $($key: $default,)* }
                }
            }
        )*

        impl Config {
            $($(
                $(#[doc = $doc])*
                #[must_use]
                pub fn $builder(mut self, value: $type) -> Self {
                    self.$section.$key = value;
                    self
                }
            )*)*

            /// Takes the setting `key` from `other`, and says whether there is one.
            fn take_setting(&mut self, key: &str, other: &Self) -> bool {
                match key {
                    "seed" => self.seed = other.seed,
                    "stalling" => self.stalling = other.stalling,
                    "unreliable" => self.unreliable = other.unreliable,
                    $($(concat!(stringify!($section), ".", stringify!($key)) => {
                        self.$section.$key = other.$section.$key
                    })*)*
                    _ => return false,
                }
                true
            }

            fn check_limits(&self) -> Result<(), ConfigError> {
                $($($(
                    let key = concat!(stringify!($section), ".", stringify!($key));
                    ConfigError::unless_within(key, self.$section.$key, $limits)?;
                )?)*)*
                Ok(())
            }
        }

        #[cfg(test)]
        const KEYS: &[(&str, &str)] = &[$($((stringify!($section), stringify!($key)),)*)*];
    };
}

sections! {
    /// The processor that runs the driver.
    host: HostConfig {
        /// What one call that polls the device costs.
        poll_ns, host_poll_ns: f64 = 20.0, 1.0..=SECOND;
        /// How long a waiting driver polls before it sleeps.
        spin_ns, host_spin_ns: f64 = 50_000.0, 0.0..=SECOND;
        /// From an interrupt's arrival until the sleeping program runs.
        interrupt_ns, host_interrupt_ns: f64 = 3000.0, 0.0..=SECOND;
        /// How fast the driver copies data into and out of its registered buffers.
        copy_gbyte_per_s, host_copy_gbyte_per_s: f64 = 7.34, 0.001..=100_000.0;
        /// Pinning and mapping memory, beside the NIC's own command.
        register_ns, host_register_ns: f64 = 16_000.0, 0.0..=SECOND;
        /// What each 4 KiB adds to that.
        register_page_ns, host_register_page_ns: f64 = 246.0, 0.0..=SECOND;
        /// Unmapping and unpinning memory, beside the NIC's own command.
        deregister_ns, host_deregister_ns: f64 = 8000.0, 0.0..=SECOND;
        /// What each 4 KiB adds to that.
        deregister_page_ns, host_deregister_page_ns: f64 = 60.0, 0.0..=SECOND;
        /// Finding a buffer in the table of those that were sent from.
        lookup_ns, host_lookup_ns: f64 = 30.0, 0.0..=SECOND;
        /// The system call that checks that a pinned buffer is still mapped.
        mapping_check_ns, host_mapping_check_ns: f64 = 150.0, 0.0..=SECOND;
    }
    /// The bus between a NIC and its host.
    pcie: PcieConfig {
        /// The round trip of a read on an idle bus. Writes and doorbells take half of it.
        read_latency_ns, pcie_read_latency_ns: f64 = 1000.0, 0.0..=SECOND;
        /// Each read takes up to this much longer, drawn evenly.
        read_jitter_ns, pcie_read_jitter_ns: f64 = 50.0, 0.0..=SECOND;
        /// The bandwidth for writes and read requests.
        to_host_gbyte_per_s, pcie_to_host_gbyte_per_s: f64 = 15.75, 0.001..=100_000.0;
        /// The bandwidth for the data that reads return.
        from_host_gbyte_per_s, pcie_from_host_gbyte_per_s: f64 = 15.75, 0.001..=100_000.0;
        /// The most data in one packet.
        #[serde(deserialize_with = "file::bytes")]
        packet_bytes, pcie_packet_bytes: u32 = 256, 16..=65_536;
        /// What each packet takes beside its data.
        #[serde(deserialize_with = "file::bytes")]
        packet_overhead_bytes, pcie_packet_overhead_bytes: u32 = 24, 0..=4096;
        /// Tags: the reads that may be outstanding.
        reads_in_flight, pcie_reads_in_flight: u32 = 256, 1..=65_536;
    }
    /// The network between NICs.
    link: LinkConfig {
        /// One way between two NICs, the switch included.
        latency_ns, link_latency_ns: f64 = 500.0, 0.0..=SECOND;
        /// From a NIC to itself.
        loopback_ns, link_loopback_ns: f64 = 20.0, 0.0..=SECOND;
        /// The bandwidth of each port, each way.
        gbit_per_s, link_gbit_per_s: f64 = 100.0, 0.001..=1_000_000.0;
        /// The most data in one frame, a multiple of 32.
        #[serde(deserialize_with = "file::bytes")]
        payload_bytes, link_payload_bytes: u32 = 4096, 32..=ferrule_abi::wire::MAX_PAYLOAD as u32;
        /// What each frame takes beside its records.
        #[serde(deserialize_with = "file::bytes")]
        frame_overhead_bytes, link_frame_overhead_bytes: u32 = 66, 0..=4096;
        /// Frames on one lane to one peer that the peer may not yet have released.
        credit_frames, link_credit_frames: u32 = 8, 1..=65_536;
    }
    /// The firmware's transport, on an unreliable network.
    transport: TransportConfig {
        /// Buffers for frames, in each direction.
        buffers, transport_buffers: u32 = 128, 4..=16_384;
        /// The most frames that one lane may hold, and that may be on their way to one peer.
        window_frames, transport_window_frames: u32 = 64, 1..=1024;
        /// How long an acknowledgement waits for a datagram to share.
        ack_delay_ns, transport_ack_delay_ns: f64 = 4000.0, 100.0..=SECOND;
        /// How long a peer may fail to answer before it counts as crashed.
        timeout_ms, transport_timeout_ms: f64 = 10_000.0, 0.01..=1e7;
        /// What the switch queues for each port before it drops datagrams.
        #[serde(deserialize_with = "file::bytes")]
        switch_queue_bytes, transport_switch_queue_bytes: u32 = 524_288, 0..=1 << 30;
        /// The peers whose state is in SRAM at once, or zero for all. The rest are in host memory.
        resident_peers, transport_resident_peers: u32 = 0, 0..=Config::MAX_RANKS;
        /// Sequence numbers start this far below 2^32, or anywhere if it is zero.
        wrap_after, transport_wrap_after: u32 = 0, 0..=1 << 30;
        /// The long datagrams that a NIC reassembles at once. With zero, as on a card, or with
        /// `resident_peers`, it neither takes nor sends any.
        long_datagrams, transport_long_datagrams: u32 = 0, 0..=256;
    }
    /// What an unreliable network does to datagrams.
    faults: FaultConfig {
        /// The share that is dropped.
        loss, faults_loss: f64 = 0.0, 0.0..=1.0;
        /// The share that arrives twice.
        duplication, faults_duplication: f64 = 0.0, 0.0..=1.0;
        /// The share in which one byte changes.
        corruption, faults_corruption: f64 = 0.0, 0.0..=1.0;
        /// Each takes up to this much longer, drawn evenly, and so may be overtaken.
        jitter_ns, faults_jitter_ns: f64 = 0.0, 0.0..=SECOND;
    }
    /// What the firmware's steps cost, and the sizes of its tables.
    firmware: FirmwareConfig {
        /// One pass over all queues and links, beside the work that it finds.
        pass_ns, firmware_pass_ns: f64 = 4.0, 0.01..=SECOND;
        /// Starting one descriptor, or one more request of a long one.
        descriptor_ns, firmware_descriptor_ns: f64 = 8.0, 0.0..=SECOND;
        /// Serving one request.
        request_ns, firmware_request_ns: f64 = 5.0, 0.0..=SECOND;
        /// Applying an atomic to one element.
        element_ns, firmware_element_ns: f64 = 5.0, 0.0..=SECOND;
        /// Retiring one request at its initiator.
        retirement_ns, firmware_retirement_ns: f64 = 5.0, 0.0..=SECOND;
        /// Matching one message, or posting one receive.
        match_ns, firmware_match_ns: f64 = 20.0, 0.0..=SECOND;
        /// Starting and taking one read of host memory.
        read_ns, firmware_read_ns: f64 = 0.0, 0.0..=SECOND;
        /// Posting one write to it.
        write_ns, firmware_write_ns: f64 = 0.0, 0.0..=SECOND;
        /// Contexts, the admin context included.
        contexts, firmware_contexts: u32 = 32, 4..=4096;
        /// Requests sent and not yet reported to the host. One queue gets at most half.
        requests_in_flight, firmware_requests_in_flight: u32 = 1024, 1..=1 << 20;
        /// Descriptors that one pass takes from one work queue.
        burst_descriptors, firmware_burst_descriptors: u32 = 32, 1..=65_536;
        /// Reads of descriptors and payload in flight.
        transfers_in_flight, firmware_transfers_in_flight: u32 = 32, 1..=4096;
        /// 64-byte lines that cache the tables in host memory, a power of two.
        table_lines, firmware_table_lines: u32 = 64, 1..=65_536;
        /// Whether an operation reads a byte of what it is to write, as a card's does.
        checks_writes, firmware_checks_writes: bool = false;
    }
    /// The atomic unit's cache.
    cache: CacheConfig {
        /// Its data: a power of two of sets of whole lines, or zero for no cache.
        #[serde(deserialize_with = "file::bytes")]
        size_bytes, cache_size_bytes: u32 = 32_768, 0..=16 << 20;
        /// 16, 32 or 64.
        #[serde(deserialize_with = "file::bytes")]
        line_bytes, cache_line_bytes: u32 = 64, 16..=64;
        /// Lines in each set. With as many as the cache has, or more, it is fully associative.
        #[serde(deserialize_with = "file::ways")]
        ways, cache_ways: u32 = 4, 1..=Config::FULLY_ASSOCIATIVE;
        /// Which line of a full set is dropped.
        #[serde(deserialize_with = "file::replacement")]
        replacement, cache_replacement: Replacement = Replacement::LeastRecentlyUsed;
        /// Misses that may wait for host memory at once.
        misses_in_flight, cache_misses_in_flight: u32 = 32, 1..=4096;
    }
}

impl Config {
    /// The most NICs in one fabric.
    pub const MAX_RANKS: u32 = 16_384;

    /// As many ways as the largest cache has lines. A file may spell it `"full"`.
    pub const FULLY_ASSOCIATIVE: u32 = 1 << 20;

    /// Sets what decides every random choice of the model.
    #[must_use]
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Switches the randomly stalling platform on or off.
    #[must_use]
    pub fn stalling(mut self, stalling: bool) -> Self {
        self.stalling = stalling;
        self
    }

    /// Switches between the unreliable network and lossless links.
    #[must_use]
    pub fn unreliable(mut self, unreliable: bool) -> Self {
        self.unreliable = unreliable;
        self
    }

    /// Checks every setting against its limits and against the others.
    pub fn check(&self) -> Result<(), ConfigError> {
        self.check_limits()?;
        self.check_shapes()
    }
}
