/* Notified RMA for MPI: a put or get that also adds one to a counter at its target.
 *
 * A rank that takes a notification also sees the effect of its operation, and of the same origin's
 * earlier operations on that window. There are no epochs. One thread uses a window at a time.
 *
 * Every call returns MPI_SUCCESS. Otherwise it prints the cause, calls the error handler that the
 * window's communicator had when the window was made, and returns an MPI error class. */
#ifndef MPIX_NOTIFY_H
#define MPIX_NOTIFY_H

#include <mpi.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct MPIX_Notify_window *MPIX_Notify_win;

#define MPIX_NOTIFY_WIN_NULL ((MPIX_Notify_win)0)
#define MPIX_NOTIFY_MAX_IDS 65536

/* Collective. Opens `size` bytes at `base` to the ranks of `comm`, with ids 0 to `ids` - 1.
 *
 * The info key "mpix_notify", or else the variable FERRULE_NOTIFY, chooses the implementation:
 * "native", "portable", or "auto", which is native if every rank can load Ferrule's library. */
int MPIX_Win_create_notify(void *base, MPI_Aint size, int disp_unit, int ids, MPI_Info info,
                           MPI_Comm comm, MPIX_Notify_win *win);

/* Collective over the group of `ordinary`, which is not dynamic. The same on that window's memory,
 * with its displacement units and the error handler of MPI_COMM_WORLD. Free this one first. */
int MPIX_Win_attach_notify(MPI_Win ordinary, int ids, MPI_Info info, MPIX_Notify_win *win);

/* Collective. Completes every operation. The memory is then the caller's alone. */
int MPIX_Win_free_notify(MPIX_Notify_win *win);

/* Sets `*native` to 1 for the native implementation, and to 0 for the portable one. */
int MPIX_Win_is_native(MPIX_Notify_win win, int *native);

/* Writes `count` elements to the target's window, and notifies it under `id`. `origin` is free again
 * on return. `type` describes both sides, and must have no gaps. */
int MPIX_Put_notify(const void *origin, int count, MPI_Datatype type, int target, MPI_Aint disp,
                    int id, MPIX_Notify_win win);

/* Reads `count` elements, which are in `origin` on return. The notification tells the target that
 * it may change them. */
int MPIX_Get_notify(void *origin, int count, MPI_Datatype type, int target, MPI_Aint disp, int id,
                    MPIX_Notify_win win);

/* Takes `count` notifications with this id and sets `*flag`, if that many have come. */
int MPIX_Notify_test(MPIX_Notify_win win, int id, int count, int *flag);

/* Waits for `count` notifications with this id, and takes them. A surplus stays. */
int MPIX_Notify_wait(MPIX_Notify_win win, int id, int count);

/* Waits for one notification with any of the ids, takes it, and sets `*index` to the place of its id
 * in the list. Earlier places go first. */
int MPIX_Notify_waitany(MPIX_Notify_win win, int length, const int ids[], int *index);

#ifdef __cplusplus
}
#endif
#endif
