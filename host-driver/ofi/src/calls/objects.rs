//! The objects that the calls of other classes are given too.

use std::sync::Arc;

use ferrule_ofi_abi::*;

use super::{Member, Object};
use crate::domain::Domain;
use crate::endpoint::Endpoint;
use crate::error::{Result, counted};
use crate::lock::Lock;
use crate::resources::Resources;

/// Each domain and event queue holds a clone.
pub type Fabric = Object<fid_fabric, Arc<()>>;
pub type OpenDomain = Object<fid_domain, (Arc<Lock<Domain>>, Arc<()>)>;
pub type OpenEndpoint = Object<fid_ep, Member>;

impl Member {
    /// Adds an object to `domain`. `add` returns its place.
    ///
    /// # Safety
    /// `domain` is an open domain.
    pub unsafe fn new(domain: Fid, add: impl FnOnce(&mut Domain) -> Result<usize>) -> Result<Self> {
        // SAFETY: the caller's promise.
        let (domain, _) = unsafe { OpenDomain::body(domain) };
        Ok(Self { place: domain.with(add)?, domain: Arc::clone(domain) })
    }
}

/// What C gets from `work` on an endpoint.
///
/// # Safety
/// `endpoint` is an open endpoint.
#[inline(always)]
pub unsafe fn with_endpoint(
    endpoint: Fid,
    work: impl FnOnce(&mut Endpoint, &mut Resources) -> Result,
) -> isize {
    // SAFETY: the caller's promise.
    let &Member { ref domain, place } = unsafe { OpenEndpoint::body(endpoint) };
    counted(|| {
        domain
            .with(
                #[inline(always)]
                move |it| {
                    let (endpoint, resources) = (&mut it.endpoints[place], &mut it.resources);
                    work(endpoint, resources).inspect_err(|_| endpoint.start_held(resources))
                },
            )
            .map(|()| 0)
    })
}
