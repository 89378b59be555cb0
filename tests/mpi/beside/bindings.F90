! Calls that the layer takes, through mpif.h, or with -DMODULE or -DF08 through a module. Two ranks.
#ifdef F08
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif

program bindings
#if defined(F08)
  use mpi_f08
#elif defined(MODULE)
  use mpi
#endif
  implicit none
#if !defined(F08) && !defined(MODULE)
  include 'mpif.h'
#endif
  integer :: rank, other, error

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  other = 1 - rank
  call matched_receive
  call graphs
  call atomics
  call allocated_window
  if (rank == 0) print '(a)', 'passed'
  call MPI_Finalize(error)

contains
  subroutine matched_receive
    integer, asynchronous :: out(2), in(3)
    HANDLE(MPI_Datatype) :: spread
    HANDLE(MPI_Message) :: message
    HANDLE(MPI_Request) :: send
    out = [11, 22] + rank
    in = 0
    call MPI_Type_vector(2, 1, 2, MPI_INTEGER, spread, error)
    call MPI_Type_commit(spread, error)
    call MPI_Issend(out, 2, MPI_INTEGER, other, 0, MPI_COMM_WORLD, send, error)
    call MPI_Mprobe(other, 0, MPI_COMM_WORLD, message, MPI_STATUS_IGNORE, error)
    call MPI_Mrecv(in, 1, spread, message, MPI_STATUS_IGNORE, error)
    if (any(in /= [11 + other, 0, 22 + other]) .or. message /= MPI_MESSAGE_NULL) error stop 'matched receive'
    call MPI_Wait(send, MPI_STATUS_IGNORE, error)
    call MPI_Type_free(spread, error)
  end subroutine

  subroutine graphs
    integer :: round, inward, outward
    logical :: is_weighted
    HANDLE(MPI_Comm) :: graph
    do round = 1, 100
      call MPI_Dist_graph_create(MPI_COMM_WORLD, 1, [rank], [3], [other, rank, other], MPI_UNWEIGHTED, &
                                 MPI_INFO_NULL, .false., graph, error)
      call MPI_Dist_graph_neighbors_count(graph, inward, outward, is_weighted, error)
      if (inward /= 3 .or. outward /= 3 .or. is_weighted) error stop 'graph'
      call MPI_Comm_free(graph, error)
    end do
  end subroutine

  subroutine atomics
    integer(8), volatile :: words(2), old
    integer(8) :: operand = -5, expected = 3
    integer(MPI_ADDRESS_KIND), parameter :: bytes = 16, first = 0, second = 1
    HANDLE(MPI_Win) :: window
    words = 3
    call MPI_Win_create(words, bytes, 8, MPI_INFO_NULL, MPI_COMM_WORLD, window, error)
    call MPI_Win_fence(0, window, error)
    call MPI_Accumulate(operand, 1, MPI_INTEGER8, other, first, 1, MPI_INTEGER8, MPI_MAX, window, error)
    call MPI_Compare_and_swap(operand, expected, old, MPI_INTEGER8, rank, second, window, error)
    call MPI_Win_fence(0, window, error)
    if (any(words /= [3, -5]) .or. old /= 3) error stop 'atomics'
    call MPI_Win_free(window, error)
  end subroutine

  subroutine allocated_window
    use, intrinsic :: iso_c_binding
    integer(MPI_ADDRESS_KIND), parameter :: bytes = 8, first = 0
    integer(MPI_ADDRESS_KIND) :: flavor, address, extent
    double precision, pointer, volatile :: total
    double precision :: half = 0.5d0
    double precision, volatile :: old
    logical :: is_found
    HANDLE(MPI_Win) :: window
    type(c_ptr) :: base
    call MPI_Win_allocate(bytes, 8, MPI_INFO_NULL, MPI_COMM_WORLD, base, window, error)
    call MPI_Win_get_attr(window, MPI_WIN_CREATE_FLAVOR, flavor, is_found, error)
    if (.not. is_found .or. flavor /= MPI_WIN_FLAVOR_ALLOCATE) error stop 'flavor'
    call MPI_Win_get_attr(window, MPI_WIN_BASE, address, is_found, error)
    call MPI_Win_get_attr(window, MPI_WIN_SIZE, extent, is_found, error)
    if (address /= transfer(base, address) .or. extent /= bytes) error stop 'base or size'
    call c_f_pointer(base, total)
    total = 2
    call MPI_Win_fence(0, window, error)
    call MPI_Fetch_and_op(half, old, MPI_DOUBLE_PRECISION, other, first, MPI_SUM, window, error)
    call MPI_Win_fence(0, window, error)
    if (total /= 2.5d0 .or. old /= 2) error stop 'sum'
    call MPI_Win_free(window, error)
  end subroutine
end program
