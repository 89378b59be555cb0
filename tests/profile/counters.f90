! Each thread counts in its own element of one array.
program count
    use omp_lib
    implicit none
    integer(8), volatile, save :: counters(0:1) = 0
    integer :: step, own
    !$omp parallel num_threads(2) private(own)
    own = omp_get_thread_num()
    do step = 1, 5000
        counters(own) = counters(own) + 1 ! The fault.
    end do
    !$omp end parallel
end program
