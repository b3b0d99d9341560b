! What the ABIs' Fortran bindings add to their C ones: sentinels, handles and modules.
program application
#ifdef F08
    use mpi_f08
    implicit none
    type(MPI_Comm) :: comm
    type(MPI_Request) :: requests(2)
    type(MPI_Status) :: status
    class(*), allocatable :: anything
#else
    implicit none
    include 'mpif.h'
    integer :: comm, requests(2), status(MPI_STATUS_SIZE)
#endif
    integer :: rank, values(6), count, degree, keyval, e
    integer(MPI_ADDRESS_KIND) :: attribute
    logical :: flag
    character(MPI_MAX_OBJECT_NAME) :: name

    call MPI_Init(e)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
    values = rank + 1
    call MPI_Allreduce(MPI_IN_PLACE, values, 6, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, e)
    if (any(values /= 3)) error stop 'in place'
    values(5) = rank
    call MPI_Sendrecv_replace(values(1:6:2), 3, MPI_INTEGER, 1 - rank, 5, MPI_ANY_SOURCE, &
                              MPI_ANY_TAG, MPI_COMM_WORLD, status, e)
    call MPI_Get_count(status, MPI_INTEGER, count, e)
    if (values(5) /= 1 - rank .or. count /= 3) error stop 'section'
    call MPI_Irecv(values, 1, MPI_INTEGER, 1 - rank, 0, MPI_COMM_WORLD, requests(1), e)
    call MPI_Isend(rank, 1, MPI_INTEGER, 1 - rank, 0, MPI_COMM_WORLD, requests(2), e)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, e)
    if (requests(2) /= MPI_REQUEST_NULL) error stop 'requests'

    attribute = 42
    call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, keyval, attribute, e)
    call MPI_Comm_set_attr(MPI_COMM_WORLD, keyval, attribute, e)
    call MPI_Comm_dup(MPI_COMM_WORLD, comm, e)
    call MPI_Comm_get_attr(comm, keyval, attribute, flag, e)
    if (.not. flag .or. attribute /= 42 .or. comm == MPI_COMM_WORLD) error stop 'attribute'
    call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_IO, attribute, flag, e)
    if (.not. flag .or. attribute /= MPI_ANY_SOURCE) error stop 'predefined attribute'

    call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, [1 - rank], MPI_UNWEIGHTED, 1, &
                                        [1 - rank], MPI_UNWEIGHTED, MPI_INFO_NULL, .false., comm, e)
    call MPI_Dist_graph_neighbors_count(comm, count, degree, flag, e)
    if (flag) error stop 'weights'
    call MPI_Comm_get_name(MPI_COMM_SELF, name, count, e)
    if (name /= 'MPI_COMM_SELF') error stop 'name'
#ifdef AGREE
    count = 5 + rank
    call MPIX_Comm_agree(MPI_COMM_WORLD, count, e)
    if (count /= 4) error stop 'agreement'
#endif
#ifdef F08
    call MPI_Sizeof(1d0, count)
    if (count /= 8 .or. status%MPI_TAG /= 5) error stop 'size'
    allocate (anything, source=comm)
    if (storage_size(anything) /= storage_size(comm)) error stop 'polymorphic'
#endif
    call MPI_Finalize(e)
end program
