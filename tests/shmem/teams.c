#include "check.h"

void test_teams(void) {
    static int word, sum;
    shmem_team_t backwards, odd, row, column, same;
    shmem_team_config_t settings = {3}, found = {0};
    shmem_ctx_t context;
    CHECK(!shmem_team_split_strided(SHMEM_TEAM_WORLD, pes - 1, -1, pes, &settings, SHMEM_TEAM_NUM_CONTEXTS, &backwards));
    CHECK(!shmem_team_get_config(backwards, SHMEM_TEAM_NUM_CONTEXTS, &found) && found.num_contexts == 3);
    CHECK(shmem_team_my_pe(backwards) == pes - 1 - me && shmem_team_n_pes(SHMEM_TEAM_INVALID) == -1);
    CHECK(shmem_team_split_strided(backwards, 0, 1, pes + 1, NULL, 0, &odd) && odd == SHMEM_TEAM_INVALID);

    CHECK(!shmem_team_create_ctx(backwards, 0, &context) && !shmem_ctx_get_team(context, &same) && same == backwards);
    shmem_ctx_int_p(context, &word, me + 1, me);
    shmem_ctx_destroy(context);
    shmem_team_sync(backwards);
    CHECK(word == pes - me);

    CHECK(!shmem_team_split_strided(backwards, 1, 2, pes / 2, NULL, 0, &odd) == (pes > 1));
    int place = pes - 1 - me;
    CHECK(shmem_team_my_pe(odd) == (place % 2 ? place / 2 : -1));
    CHECK(shmem_team_translate_pe(odd, 0, SHMEM_TEAM_WORLD) == (place % 2 ? pes - 2 : -1));

    CHECK(!shmem_team_split_2d(SHMEM_TEAM_WORLD, 3, NULL, 0, &row, NULL, 0, &column));
    CHECK(shmem_team_my_pe(row) == me % 3 && shmem_team_my_pe(column) == me / 3);
    int wanted = 0;
    for (int pe = me % 3; pe < pes; pe += 3) wanted += pes - pe;
    CHECK(!shmem_int_sum_reduce(column, &sum, &word, 1) && sum == wanted);
    shmem_team_t teams[] = {backwards, odd, row, column};
    for (int team = 0; team < 4; team++) shmem_team_destroy(teams[team]);

    /* More than any device has queues. */
    shmem_ctx_t many[300];
    shmem_sync_all();
    for (int index = 0; index < 300; index++) {
        CHECK(!shmem_ctx_create(SHMEM_CTX_PRIVATE, many + index));
        shmem_ctx_int_atomic_inc(many[index], &word, next);
    }
    for (int index = 0; index < 300; index++) shmem_ctx_destroy(many[index]);
    shmem_sync_all();
    CHECK(word == pes - me + 300);
}
