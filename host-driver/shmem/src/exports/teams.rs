//! Teams and contexts.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use crate::caller::Caller;
use crate::context::Handle;
use crate::teams::{SHARED, Team, TeamHandle, WORLD};
use crate::{Call, die, world};

/// `SHMEM_TEAM_NUM_CONTEXTS`, the one field of `shmem_team_config_t`.
const CONTEXTS: i64 = 1;

/// None if the mask asks for what is not there.
unsafe fn contexts(settings: *const c_int, mask: i64) -> Option<c_int> {
    match mask {
        0 => Some(0),
        // SAFETY: the module's rule.
        CONTEXTS => unsafe { settings.as_ref() }.copied(),
        _ => None,
    }
}

fn status(outcome: Option<()>) -> c_int {
    outcome.map_or(-1, |()| 0)
}

export!(["team_my_pe"] (team: TeamHandle) -> c_int { world::team(CALL, team).map_or(-1, |it| it.me as c_int) });
export!(["team_n_pes"] (team: TeamHandle) -> c_int { world::team(CALL, team).map_or(-1, |it| it.members.size as c_int) });
export!(["team_translate_pe"] (from: TeamHandle, member: c_int, to: TeamHandle) -> c_int {
    let translate = || world::team(CALL, to)?.members.position(world::team(CALL, from)?.members.get(member)?);
    translate().map_or(-1, |member| member as c_int)
});
export!(["team_get_config"] (team: TeamHandle, mask: i64, settings: *mut c_int) -> c_int {
    status(world::team(CALL, team).filter(|_| contexts(settings, mask).is_some()).map(|team| {
        if mask == CONTEXTS {
            *settings = team.promised_contexts.load(Relaxed);
        }
    }))
});

export!(["team_split_strided"] (parent: TeamHandle, start: c_int, stride: c_int, size: c_int, settings: *const c_int, mask: i64, new: *mut TeamHandle) -> c_int {
    let split = || world::team(CALL, parent)?.split(world::get(CALL).peers.me, (start, stride, size), contexts(settings, mask)?);
    let team = split();
    *new = team.unwrap_or(0);
    status(team.map(drop))
});
export!(["team_split_2d"] (parent: TeamHandle, width: c_int, row_settings: *const c_int, row_mask: i64, row: *mut TeamHandle, column_settings: *const c_int, column_mask: i64, column: *mut TeamHandle) -> c_int {
    let split = || {
        let (parent, pe) = (world::team(CALL, parent).filter(|_| width > 0)?, world::get(CALL).peers.me);
        let (me, size) = (parent.me as c_int, parent.members.size as c_int);
        let (width, promised) = (width.min(size), (contexts(row_settings, row_mask)?, contexts(column_settings, column_mask)?));
        let (x, first) = (me % width, me - me % width);
        let row = parent.split(pe, (first, 1, width.min(size - first)), promised.0)?;
        Some((row, parent.split(pe, (x, width, (size - x - 1) / width + 1), promised.1)?))
    };
    let teams = split();
    (*row, *column) = teams.unwrap_or_default();
    status(teams.map(drop))
});
export!(["team_destroy"] (handle: TeamHandle) {
    if handle == WORLD || handle == SHARED {
        die(CALL, "a predefined team cannot be destroyed");
    }
    if let Some(team) = world::team(CALL, handle) {
        team.destroy_contexts(CALL);
        drop(Box::from_raw(std::ptr::with_exposed_provenance_mut::<Team>(handle)));
    }
});

unsafe fn create_context(call: Call, handle: TeamHandle, new: *mut Handle) -> c_int {
    // SAFETY: the module's rule.
    unsafe {
        let context = world::team(call, handle)
            .map(|team| team.create_context(&world::get(call).peers.channels, handle));
        *new = context.unwrap_or(0);
        status(context.map(drop))
    }
}

export!(["ctx_create"] (_options: i64, new: *mut Handle) -> c_int { create_context(CALL, WORLD, new) });
export!(["team_create_ctx"] (team: TeamHandle, _options: i64, new: *mut Handle) -> c_int { create_context(CALL, team, new) });
export!(["ctx_destroy"] (context: Handle) {
    if context != 0 {
        let team = world::team(CALL, Caller::new(CALL, context).context.team);
        team.into_iter().for_each(|team| team.destroy_context(CALL, context));
    }
});
export!(["ctx_get_team"] (context: Handle, team: *mut TeamHandle) -> c_int {
    *team = if context == 0 { 0 } else { Caller::new(CALL, context).context.team };
    status((context != 0).then_some(()))
});
