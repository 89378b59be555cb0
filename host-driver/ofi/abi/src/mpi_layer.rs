//! What the provider and the MPI layer, which are two libraries, say to each other.

/// What the provider does for the layer, each on the calling thread. A claim is named by its
/// context, and none by zero.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Provider {
    /// Takes the claim that was last tried.
    pub take_claim: extern "C" fn() -> usize,
    /// Has a plain tagged receive take this claim's message, or the next plain peek make this claim.
    pub hand_over: extern "C" fn(usize),
    /// Has every poll of the MPI that finds nothing call this.
    pub when_idle: extern "C" fn(extern "C" fn()),
    /// Has every insertion of addresses call this first.
    pub when_inserting: extern "C" fn(extern "C" fn()),
    /// Counts a poll of the layer's own. After some that found no work, it yields the core.
    pub pause: extern "C" fn(bool),
    /// Between these, the MPI starts a synchronous send, which gets an answer of its own.
    pub begin_synchronous: extern "C" fn(),
    pub end_synchronous: extern "C" fn(),
}
