/* What a window says about itself, and the policy that its info chooses. */
#include "check.h"

static void *attribute(MPI_Win win, int key) {
    void *value;
    int is_found;
    MPI_Win_get_attr(win, key, &value, &is_found);
    CHECK(is_found);
    return value;
}

static const int FLAVORS[] = {MPI_WIN_FLAVOR_CREATE, MPI_WIN_FLAVOR_ALLOCATE, MPI_WIN_FLAVOR_DYNAMIC};

/* The window that is being freed is still itself. Libraries find their memory that way, to free it. */
static int count_deletion(MPI_Win win, int key, void *window, void *count) {
    const struct window *it = window;
    int size;
    MPI_Group group;
    (void)key;
    CHECK(*(int *)attribute(win, MPI_WIN_CREATE_FLAVOR) == FLAVORS[it->kind]);
    CHECK(attribute(win, MPI_WIN_BASE) == (it->kind == DYNAMIC ? MPI_BOTTOM : it->words));
    MPI_Win_get_group(win, &group);
    MPI_Group_size(group, &size);
    MPI_Group_free(&group);
    CHECK(size == ranks);
    ++*(int *)count;
    return MPI_SUCCESS;
}

void check_attributes(void) {
    /* More at once than the layer's quick table can keep apart. */
    struct window windows[48];
    int key, deletions = 0, likeness;
    MPI_Group all, own;
    MPI_Comm_group(WORLD, &all);
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, count_deletion, &key, &deletions);
    for (int place = 0; place < COUNT(windows); place++) windows[place] = open_window(place % 3, 1 + place + rank, 0);
    for (int place = 0; place < COUNT(windows); place++) {
        struct window *it = &windows[place];
        int is_dynamic = it->kind == DYNAMIC;
        CHECK(*(int *)attribute(it->win, MPI_WIN_CREATE_FLAVOR) == FLAVORS[it->kind]);
        CHECK(*(int *)attribute(it->win, MPI_WIN_MODEL) == MPI_WIN_UNIFIED && *(int *)attribute(it->win, MPI_WIN_DISP_UNIT) == 1);
        CHECK(attribute(it->win, MPI_WIN_BASE) == (is_dynamic ? MPI_BOTTOM : it->words));
        CHECK(is_dynamic || *(MPI_Aint *)attribute(it->win, MPI_WIN_SIZE) == 8 * (1 + place + rank));
        MPI_Win_get_group(it->win, &own);
        MPI_Group_compare(own, all, &likeness);
        CHECK(likeness == MPI_IDENT);
        MPI_Group_free(&own);
        MPI_Win_set_attr(it->win, key, it);
        close_window(it);
        CHECK(deletions == place + 1 && it->win == MPI_WIN_NULL);
    }
    MPI_Win_free_keyval(&key);
    MPI_Group_free(&all);
}

/* Stores and atomics take turns on one word, with what MPI's separate model asks for in between. */
void check_policies(void) {
    static const char *const POLICIES[] = {"transient", "write_through", "write_back"};
    int has_cache = getenv("FERRULE_DEVICE") != NULL, is_found;
    for (int policy = 0; policy < COUNT(POLICIES); policy++) {
        uint64_t *word, one = 1, old;
        char name[32];
        MPI_Info info;
        MPI_Win win;
        MPI_Info_create(&info);
        MPI_Info_set(info, "ferrule_policy", POLICIES[policy]);
        MPI_Win_allocate(8, 8, info, WORLD, &word, &win);
        MPI_Info_free(&info);
        MPI_Win_get_info(win, &info);
        MPI_Info_get(info, "ferrule_policy", sizeof name - 1, name, &is_found);
        MPI_Info_free(&info);
        CHECK(is_found && !strcmp(name, POLICIES[policy]));
        CHECK(*(int *)attribute(win, MPI_WIN_MODEL) == (has_cache && policy ? MPI_WIN_SEPARATE : MPI_WIN_UNIFIED));
        for (uint64_t start = 10; start <= 20; start += 10) {
            *word = start;
            MPI_Win_fence(0, win);
            for (int add = 0; add < 3; add++) MPI_Accumulate(&one, 1, WORD, next, 0, 1, WORD, MPI_SUM, win);
            MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
            CHECK(*word == start + 3);
        }
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
        MPI_Fetch_and_op(&one, &old, WORD, rank, 0, MPI_SUM, win);
        MPI_Win_flush(rank, win);
        /* Only a cache that writes back keeps the sum from the memory. */
        CHECK(old == 23 && *word == (has_cache && policy == 2 ? 23 : 24));
        MPI_Win_sync(win);
        CHECK(*word == 24);
        MPI_Win_unlock(rank, win);
        MPI_Win_free(&win);
    }
}
