/* Fetch-adds by many threads of rank 0 on a word of rank 1, each waiting for its own, with
 * MPI_THREAD_MULTIPLE. usage: threads window|messages|lines THREADS
 * With `messages`, rank 1 answers each request itself. With `lines`, each thread has a cache line of
 * an allocated window. Prints operations per second, once the words and fetched values are right. */
#include <mpi.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SECONDS 0.4
#define MAX_THREADS 1024

struct caller { pthread_t thread; int tag; uint64_t adds, ticket_sum; };

enum { LINE_WORDS = 16 };

static int by_messages, by_lines;
static MPI_Win win;
static double end;

static uint64_t fetch_add(int tag, uint64_t operand) {
    uint64_t old;
    if (by_messages) {
        MPI_Sendrecv(&operand, 1, MPI_UINT64_T, 1, tag, &old, 1, MPI_UINT64_T, 1, tag,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (by_lines) {
        MPI_Fetch_and_op(&operand, &old, MPI_UINT64_T, 1, tag * LINE_WORDS, MPI_SUM, win);
        MPI_Win_flush(1, win);
    } else {
        MPI_Request request;
        MPI_Rget_accumulate(&operand, 1, MPI_UINT64_T, &old, 1, MPI_UINT64_T, 1, 0, 1, MPI_UINT64_T,
                            MPI_SUM, win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    return old;
}

static void *call(void *argument) {
    struct caller *caller = argument;
    uint64_t adds = 0, ticket_sum = 0;
    for (; MPI_Wtime() < end; adds++) ticket_sum += fetch_add(caller->tag, 1);
    caller->adds = adds;
    caller->ticket_sum = ticket_sum;
    return NULL;
}

/* Until a request with the last tag. */
static void serve(uint64_t *word) {
    MPI_Status status;
    do {
        uint64_t operand;
        MPI_Recv(&operand, 1, MPI_UINT64_T, 0, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        MPI_Send(word, 1, MPI_UINT64_T, 0, status.MPI_TAG, MPI_COMM_WORLD);
        *word += operand;
    } while (status.MPI_TAG != MAX_THREADS);
}

static void require(int holds, const char *otherwise) {
    if (holds) return;
    fprintf(stderr, "%s\n", otherwise);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv) {
    int provided, rank;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int threads = argc == 3 ? atoi(argv[2]) : 0;
    require(threads > 0 && threads <= MAX_THREADS, "usage: threads window|messages|lines THREADS");
    require(provided == MPI_THREAD_MULTIPLE, "this MPI has no MPI_THREAD_MULTIPLE");
    by_messages = !strcmp(argv[1], "messages");
    by_lines = !strcmp(argv[1], "lines");
    static uint64_t word;
    if (by_lines) {
        uint64_t *lines;
        MPI_Win_allocate(8 * LINE_WORDS * threads, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &lines, &win);
        memset(lines, 0, 8 * LINE_WORDS * (size_t)threads);
        MPI_Barrier(MPI_COMM_WORLD);
    } else if (!by_messages) MPI_Win_create(&word, 8, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &win);

    if (rank == 0) {
        static struct caller callers[MAX_THREADS];
        if (!by_messages) MPI_Win_lock_all(0, win);
        fetch_add(0, 0); /* This opens the connection. */
        double start = MPI_Wtime();
        end = start + SECONDS;
        for (int thread = 0; thread < threads; thread++) {
            callers[thread].tag = thread;
            require(!pthread_create(&callers[thread].thread, NULL, call, &callers[thread]),
                    "cannot start a thread");
        }
        uint64_t adds = 0, ticket_sum = 0;
        for (int thread = 0; thread < threads; thread++) {
            pthread_join(callers[thread].thread, NULL);
            adds += callers[thread].adds;
            ticket_sum += callers[thread].ticket_sum;
        }
        double elapsed = MPI_Wtime() - start;
        uint64_t found = 0, expected_sum = 0;
        for (int line = 0; line < (by_lines ? threads : 1); line++) {
            uint64_t count = fetch_add(by_lines ? line : MAX_THREADS, 0);
            found += count;
            expected_sum += count * (count - 1) / 2;
        }
        require(found == adds && ticket_sum == expected_sum, "the words or the fetched values are wrong");
        if (!by_messages) MPI_Win_unlock_all(win);
        printf("%f\n", adds / elapsed);
    } else if (by_messages) {
        serve(&word);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (!by_messages) MPI_Win_free(&win);
    return MPI_Finalize();
}
