//! Sizes and layouts from a seed. The smallest come often, so evictions and full tables are routine.

use std::ops::Range;

use fastrand::Rng;
use ferrule::QueueOptions;
use ferrule::model::{Config, Replacement};

pub fn one_of<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

pub fn model(random: &mut Rng) -> Config {
    use Replacement::{FirstInFirstOut, LeastRecentlyUsed, Random};
    let line_bytes = one_of(random, &[16, 32, 64]);
    Config::default()
        .seed(random.u64(..))
        .stalling(random.u8(0..4) != 0)
        .host_poll_ns(one_of(random, &[50.0, 300.0]))
        .host_spin_ns(one_of(random, &[0.0, 50_000.0]))
        .pcie_read_latency_ns(one_of(random, &[100.0, 1000.0]))
        .pcie_read_jitter_ns(one_of(random, &[0.0, 50.0, 2000.0]))
        .pcie_packet_bytes(one_of(random, &[16, 256]))
        .pcie_reads_in_flight(one_of(random, &[1, 2, 8, 256]))
        .link_latency_ns(one_of(random, &[0.0, 500.0]))
        .link_payload_bytes(one_of(random, &[32, 64, 256, 4096]))
        .link_credit_frames(one_of(random, &[1, 2, 8]))
        .firmware_requests_in_flight(one_of(random, &[1, 2, 7, 64, 1024]))
        .firmware_burst_descriptors(one_of(random, &[1, 3, 32]))
        .firmware_transfers_in_flight(one_of(random, &[1, 2, 32]))
        .firmware_table_lines(one_of(random, &[1, 2, 64]))
        .cache_line_bytes(line_bytes)
        .cache_size_bytes(line_bytes * one_of(random, &[0, 1, 1, 2, 4, 16, 512]))
        .cache_ways(one_of(random, &[1, 2, 4, Config::FULLY_ASSOCIATIVE]))
        .cache_replacement(one_of(random, &[LeastRecentlyUsed, FirstInFirstOut, Random]))
        .cache_misses_in_flight(one_of(random, &[1, 2, 32]))
}

pub fn faulty_model(random: &mut Rng) -> Config {
    model(random)
        .unreliable(true)
        .transport_buffers(4 << random.u32(..5))
        .transport_window_frames(1 << random.u32(..6))
        .transport_wrap_after(random.u32(..40))
        .faults_loss(0.2 * random.f64())
        .faults_duplication(0.2 * random.f64())
        .faults_corruption(0.1 * random.f64())
        .faults_jitter_ns(5000.0 * random.f64())
}

pub fn queue(random: &mut Rng) -> QueueOptions {
    let depths = [1, 2, 8, 64, 64];
    QueueOptions::new().depth(one_of(random, &depths)).completion_depth(one_of(random, &depths))
}

/// Cuts `0..length` into ranges of very different sizes.
pub fn cuts(random: &mut Rng, length: usize) -> Vec<Range<usize>> {
    let (mut ranges, mut start) = (Vec::new(), 0);
    while start < length {
        let most = one_of(random, &[4, 24, 24, 200]);
        let end = length.min(start + random.usize(1..=most));
        ranges.push(start..end);
        start = end;
    }
    ranges
}

/// Some part of `range`, which may be empty.
pub fn part(random: &mut Rng, range: &Range<usize>) -> Range<usize> {
    let start = random.usize(range.clone());
    start..random.usize(start..=range.end)
}
