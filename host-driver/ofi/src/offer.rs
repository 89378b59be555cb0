//! The provider's answer to a program's hints: the attributes that it would get, or a refusal.

use std::ffi::c_int;
use std::ptr::null_mut;

use ferrule::raw;
use ferrule_core::WindowKey;
use ferrule_ofi_abi::*;

use crate::limits::{self, ACCESS_DIRECTIONS, KINDS, MESSAGE_DIRECTIONS};

/// Hints, or an offer. In hints zero means anything.
pub struct Attributes {
    pub caps: u64,
    pub transmit: fi_tx_attr,
    pub receive: fi_rx_attr,
    pub endpoint: fi_ep_attr,
    pub domain: fi_domain_attr,
}

/// A mode of old, in which windows are addressed by pointers. Newer headers warn of its name.
const FI_MR_BASIC: c_int = 1;

const PRIMARY: u64 = KINDS | FI_DIRECTED_RECV;

/// Those asked for, with the directions that they imply and the capabilities that cost nothing.
pub fn granted_caps(wanted: u64) -> u64 {
    let mut caps =
        wanted | limits::REACH | FI_FENCE | if wanted & KINDS == 0 { PRIMARY } else { 0 };
    for (kinds, directions) in
        [(FI_MSG | FI_TAGGED, MESSAGE_DIRECTIONS), (FI_RMA | FI_ATOMIC, ACCESS_DIRECTIONS)]
    {
        if caps & kinds != 0 && caps & directions == 0 {
            caps |= directions;
        }
    }
    if caps & (FI_MSG | FI_RECV) == FI_MSG | FI_RECV { caps | FI_MULTI_RECV } else { caps }
}

fn chosen(wanted: c_int, unspecified: c_int, default: c_int) -> c_int {
    if wanted == unspecified { default } else { wanted }
}

impl Attributes {
    /// Whether the program has RMA or atomics, with keys of its own choosing.
    pub fn chooses_keys(&self) -> bool {
        self.caps & (FI_RMA | FI_ATOMIC) != 0 && self.domain.mr_mode & FI_MR_PROV_KEY == 0
    }

    /// What a program with these hints gets, unless the provider cannot meet them.
    pub fn offer(&self) -> Option<Self> {
        let Self { transmit, receive, endpoint, domain, .. } = self;
        let has_keys = domain.mr_mode & FI_MR_PROV_KEY != 0;
        let wanted = self.caps | transmit.caps | receive.caps;
        // Keys that are no secret are only for a program that asks for RMA or atomics.
        let fallback =
            if wanted & KINDS == 0 && !has_keys { PRIMARY & !(FI_RMA | FI_ATOMIC) } else { 0 };
        let caps = granted_caps(wanted | fallback);
        let default_level =
            if transmit.op_flags & limits::LEVELS == 0 { FI_INJECT_COMPLETE } else { 0 };
        let offer = Self {
            caps,
            transmit: fi_tx_attr {
                caps: caps & limits::TRANSMIT_CAPS,
                mode: 0,
                op_flags: transmit.op_flags | default_level,
                msg_order: limits::ORDER,
                comp_order: 0,
                inject_size: limits::INJECT_BYTES,
                size: transmit.size.clamp(limits::DEPTH, limits::MAX_DEPTH),
                iov_limit: limits::PIECES,
                rma_iov_limit: 1,
                tclass: 0,
            },
            receive: fi_rx_attr {
                caps: caps & limits::RECEIVE_CAPS,
                mode: 0,
                op_flags: receive.op_flags,
                msg_order: limits::ORDER,
                comp_order: 0,
                total_buffered_recv: 0,
                size: receive.size.clamp(limits::DEPTH, limits::OPERATIONS),
                iov_limit: limits::PIECES,
            },
            endpoint: self.offered_endpoint(),
            domain: self.offered_domain(has_keys, caps & (FI_RMA | FI_ATOMIC) != 0),
        };
        let flags = [
            (caps, limits::CAPS),
            (domain.caps, limits::REACH),
            (transmit.op_flags, limits::TRANSMIT_FLAGS),
            (receive.op_flags, limits::RECEIVE_FLAGS),
            (transmit.msg_order | receive.msg_order, limits::ORDER),
            (transmit.comp_order | receive.comp_order, 0),
        ];
        let is_met = flags.iter().all(|(wanted, offered)| wanted & !offered == 0)
            && self.sizes().iter().zip(offer.sizes()).all(|(&wanted, offered)| wanted <= offered)
            && matches!(endpoint.r#type, FI_EP_UNSPEC | FI_EP_RDM)
            && endpoint.protocol == FI_PROTO_UNSPEC
            && matches!(domain.av_type, FI_AV_UNSPEC | FI_AV_MAP | FI_AV_TABLE)
            && !(domain.data_progress == FI_PROGRESS_AUTO && raw::is_modelled())
            && (!offer.chooses_keys()
                || domain.mr_mode & FI_MR_BASIC == 0 && domain.mr_key_size <= size_of::<u16>());
        is_met.then_some(offer)
    }

    fn offered_endpoint(&self) -> fi_ep_attr {
        fi_ep_attr {
            r#type: FI_EP_RDM,
            protocol: FI_PROTO_UNSPEC,
            protocol_version: ferrule_abi::wire::VERSION,
            max_msg_size: limits::MESSAGE_BYTES,
            msg_prefix_size: 0,
            max_order_raw_size: limits::MESSAGE_BYTES,
            max_order_war_size: limits::MESSAGE_BYTES,
            max_order_waw_size: limits::MESSAGE_BYTES,
            // Alternating bits say that any mask will do.
            mem_tag_format: match self.endpoint.mem_tag_format {
                0 => 0xaaaa_aaaa_aaaa_aaaa,
                format => format,
            },
            tx_ctx_cnt: 1,
            rx_ctx_cnt: 1,
            auth_key_size: 0,
            auth_key: null_mut(),
        }
    }

    fn offered_domain(&self, has_keys: bool, has_windows: bool) -> fi_domain_attr {
        let wanted = &self.domain;
        // Only pages that exist can be pinned.
        let backed =
            if raw::pins_memory() && (has_keys || has_windows) { FI_MR_ALLOCATED } else { 0 };
        let chooses_keys = has_windows && !has_keys;
        let has_half = raw::pins_memory() || chooses_keys;
        let progress = if raw::is_modelled() { FI_PROGRESS_MANUAL } else { FI_PROGRESS_AUTO };
        fi_domain_attr {
            domain: wanted.domain,
            name: null_mut(),
            threading: chosen(wanted.threading, FI_THREAD_UNSPEC, FI_THREAD_SAFE),
            control_progress: chosen(wanted.control_progress, FI_PROGRESS_UNSPEC, FI_PROGRESS_AUTO),
            data_progress: chosen(wanted.data_progress, FI_PROGRESS_UNSPEC, progress),
            resource_mgmt: FI_RM_ENABLED,
            av_type: wanted.av_type,
            mr_mode: wanted.mr_mode & (FI_MR_PROV_KEY | backed),
            mr_key_size: if chooses_keys { size_of::<u16>() } else { size_of::<u64>() },
            cq_data_size: limits::DATA_BYTES,
            cq_cnt: limits::OBJECTS,
            ep_cnt: limits::OBJECTS,
            tx_ctx_cnt: limits::OBJECTS,
            rx_ctx_cnt: limits::OBJECTS,
            max_ep_tx_ctx: 1,
            max_ep_rx_ctx: 1,
            max_ep_stx_ctx: 0,
            max_ep_srx_ctx: 0,
            cntr_cnt: limits::OBJECTS,
            mr_iov_limit: 1,
            caps: limits::REACH,
            mode: 0,
            auth_key: null_mut(),
            auth_key_size: 0,
            max_err_data: 0,
            mr_cnt: if has_half { WindowKey::MOST_PINNED } else { WindowKey::MOST },
            tclass: 0,
        }
    }

    /// The numbers of which an offer has at least as much as its hints.
    #[rustfmt::skip]
    fn sizes(&self) -> [usize; 26] {
        let Self { transmit, receive, endpoint, domain, .. } = self;
        [
            transmit.inject_size, transmit.size, transmit.iov_limit, transmit.rma_iov_limit,
            receive.size, receive.iov_limit,
            endpoint.max_msg_size, endpoint.max_order_raw_size, endpoint.max_order_war_size,
            endpoint.max_order_waw_size, endpoint.tx_ctx_cnt, endpoint.rx_ctx_cnt,
            endpoint.auth_key_size,
            domain.cq_data_size, domain.cq_cnt, domain.ep_cnt, domain.tx_ctx_cnt, domain.rx_ctx_cnt,
            domain.max_ep_tx_ctx, domain.max_ep_rx_ctx, domain.max_ep_stx_ctx,
            domain.max_ep_srx_ctx, domain.cntr_cnt, domain.mr_iov_limit, domain.auth_key_size,
            domain.mr_cnt,
        ]
    }
}
