//! The provider's entry point.

use ferrule_ofi_abi::*;

use super::fabric;
use super::info::{NAME, getinfo, version};

/// libfabric writes to its `context`.
static mut PROVIDER: fi_provider = fi_provider {
    version: version(0, 1),
    // libfabric skips a provider that is older than its caller. Within 2.x structures only grow.
    fi_version: version(2, 99),
    context: fi_context { internal: [0; 4] },
    name: NAME.as_ptr(),
    getinfo,
    fabric: fabric::open,
    cleanup: None,
};

#[unsafe(no_mangle)]
extern "C" fn fi_prov_ini() -> *mut fi_provider {
    crate::layer::prepare();
    &raw mut PROVIDER
}
