! An array section acts as its elements would side by side. Each case makes the same call on a
! random section and on a contiguous copy, and compares the whole arrays.
! test: ranks=2
program sections
  use mpi_f08
  implicit none
  integer, parameter :: n = 7
  integer, target, asynchronous :: whole(n, n, n), expected(n, n, n), plain(n**3), source(n**3)
  integer, pointer, asynchronous :: part(:, :, :), mirror(:, :, :)
  integer :: rank, round, i
  integer(8) :: state = 1
  character(32) :: seed
  type(MPI_Datatype) :: types(5)
  type(MPI_Comm), parameter :: world = MPI_COMM_WORLD

  call get_environment_variable('TEST_SEED', seed)
  if (seed /= '') read (seed, *) state
  call MPI_Init()
  call MPI_Comm_rank(world, rank)
  source = [(1000 * (rank + 1) + i, i = 1, n**3)]
  types(1:2) = [MPI_INTEGER, MPI_BYTE]
  call MPI_Type_contiguous(3, MPI_INTEGER, types(3))
  call MPI_Type_vector(2, 2, 3, MPI_INTEGER, types(4))
  call MPI_Type_create_struct(2, [1, 3], [8_8, 1_8], [MPI_REAL, MPI_CHARACTER], types(5))
  do i = 3, 5
    call MPI_Type_commit(types(i))
  end do

  do round = 1, 400
    call test_messages(types(1 + below(5)))
    call test_collectives()
  end do
  call test_components()
  call test_persistent()
  call test_partitions()
  call test_errors()
  call MPI_Finalize()

contains

  integer function below(limit)
    integer, intent(in) :: limit
    state = mod(state * 48271, 2147483647_8)
    below = int(mod(state / 16, int(limit, 8)))
  end function

  subroutine choose_section()
    integer :: a(3), b(3), s(3), d
    do d = 1, 3
      a(d) = 1 + below(n)
      b(d) = 1 + below(n)
      if (below(3) == 0) a(d) = 1
      if (below(3) == 0) b(d) = n
      s(d) = sign(1 + below(2) * below(3), b(d) - a(d))
    end do
    whole = reshape([(rank - d, d = 1, n**3)], shape(whole))
    expected = whole
    part => whole(a(1):b(1):s(1), a(2):b(2):s(2), a(3):b(3):s(3))
    mirror => expected(a(1):b(1):s(1), a(2):b(2):s(2), a(3):b(3):s(3))
    plain(:size(part)) = pack(part, .true.)
  end subroutine

  subroutine compare_arrays(label)
    character(*), intent(in) :: label
    mirror = reshape(plain, shape(mirror))
    if (any(whole /= expected)) error stop label
  end subroutine

  subroutine test_messages(type)
    type(MPI_Datatype), intent(in) :: type
    type(MPI_Request) :: requests(2)
    type(MPI_Status) :: statuses(2)
    integer(MPI_ADDRESS_KIND) :: lower, extent
    integer :: count, received
    call choose_section()
    call MPI_Type_get_extent(type, lower, extent)
    count = below(1 + int((4 * size(part) - lower) / extent))
    call MPI_Irecv(part, count, type, 1 - rank, 0, world, requests(1))
    call MPI_Isend(source, count, type, 1 - rank, 0, world, requests(2))
    call MPI_Waitall(2, requests, statuses)
    call MPI_Get_count(statuses(1), type, received)
    if (received /= count) error stop 'count'
    call MPI_Sendrecv(source, count, type, 1 - rank, 0, plain, count, type, 1 - rank, 0, world, &
                      MPI_STATUS_IGNORE)
    call compare_arrays('receive')
    call MPI_Sendrecv_replace(part, int(count, MPI_COUNT_KIND), type, 1 - rank, 0, 1 - rank, 0, &
                              world, MPI_STATUS_IGNORE)
    call MPI_Sendrecv_replace(plain, count, type, 1 - rank, 0, 1 - rank, 0, world, MPI_STATUS_IGNORE)
    call compare_arrays('replace')
  end subroutine

  ! The last element is outside each operation, so the program may change it meanwhile.
  subroutine test_collectives()
    type(MPI_Request) :: request
    integer :: half
    call choose_section()
    half = (size(part) - 1) / 2
    call MPI_Iallreduce(MPI_IN_PLACE, part, 2 * half, MPI_INTEGER, MPI_SUM, world, request)
    part(size(part, 1), size(part, 2), size(part, 3)) = 77
    plain(size(part)) = 77
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    call MPI_Allreduce(MPI_IN_PLACE, plain, 2 * half, MPI_INTEGER, MPI_SUM, world)
    call compare_arrays('reduction')
    call MPI_Allgatherv(source(::2), half, MPI_INTEGER, part, [half, half], [half, 0], MPI_INTEGER, world)
    call MPI_Allgatherv(source(::2) + 0, half, MPI_INTEGER, plain, [half, half], [half, 0], &
                        MPI_INTEGER, world)
    call compare_arrays('gather')
  end subroutine

  subroutine test_components()
    type record
      character(3) :: name
      integer :: number
    end type
    type(record), target, asynchronous :: records(3)
    integer, pointer, asynchronous :: numbers(:)
    type(MPI_Request) :: requests(2)
    records = record('...', 0)
    numbers => records%number
    call MPI_Irecv(numbers, 3, MPI_INTEGER, 0, 0, MPI_COMM_SELF, requests(1))
    call MPI_Irecv(records(::2)%name, 5, MPI_CHARACTER, 0, 0, MPI_COMM_SELF, requests(2))
    call MPI_Send([1, 2, 3], 3, MPI_INTEGER, 0, 0, MPI_COMM_SELF)
    call MPI_Send('abcde', 5, MPI_CHARACTER, 0, 0, MPI_COMM_SELF)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    if (any(numbers /= [1, 2, 3]) .or. any(records%name /= ['abc', '...', 'de.'])) error stop 'components'
  end subroutine

  subroutine test_persistent()
    type(MPI_Request) :: request
    integer, asynchronous :: grid(2, 4)
    call MPI_Allreduce_init(grid(1, :), grid(2, :), 4, MPI_INTEGER, MPI_SUM, world, MPI_INFO_NULL, request)
    do i = 1, 3
      grid(1, :) = i * [1, 2, 3, 4]
      call MPI_Start(request)
      call MPI_Wait(request, MPI_STATUS_IGNORE)
      if (any(grid(2, :) /= 2 * grid(1, :))) error stop 'persistent'
    end do
    call MPI_Request_free(request)
  end subroutine

  subroutine test_partitions()
    type(MPI_Request) :: request
    integer, asynchronous :: grid(5, 4)
    grid = reshape(source, shape(grid))
    if (rank == 0) call MPI_Psend_init(grid(::2, :), 2, 6, MPI_INTEGER, 1, 0, world, MPI_INFO_NULL, request)
    if (rank == 1) call MPI_Precv_init(grid(:3, :), 4, 3, MPI_INTEGER, 0, 0, world, MPI_INFO_NULL, request)
    call MPI_Start(request)
    if (rank == 0) call MPI_Pready_range(0, 1, request)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    if (rank == 1 .and. any(grid(:, 4) /= [1016, 1018, 1020, 2019, 2020])) error stop 'partitions'
    call MPI_Request_free(request)
  end subroutine

  subroutine expect_error(code, class)
    integer, intent(in) :: code, class
    integer :: found
    call MPI_Error_class(code, found)
    if (found /= class) error stop 'class of the error'
  end subroutine

  subroutine test_errors()
    type(MPI_Request) :: request
    integer :: code
    call MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN)
    call MPI_Send(plain(1:5:2), 4, MPI_INTEGER, 0, 0, world, code)
    call expect_error(code, MPI_ERR_COUNT)
    call MPI_Send(plain(1:7:2), 1, types(4), 0, 0, world, code)
    call expect_error(code, MPI_ERR_COUNT)
    call MPI_Send(plain(1:5:2), 1, MPI_DATATYPE_NULL, 0, 0, world, code)
    call expect_error(code, MPI_ERR_TYPE)
    call MPI_Psend_init(whole(:3, :2, 1), 3, 2, MPI_INTEGER, 0, 0, world, MPI_INFO_NULL, request, code)
    call expect_error(code, MPI_ERR_BUFFER)
    call MPI_Comm_attach_buffer(world, plain(::2), 600, code)
    call expect_error(code, MPI_ERR_BUFFER)
  end subroutine
end program
