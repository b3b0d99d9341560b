! What the bindings convert: strings, logicals, indices, sentinels, callbacks and attributes, the
! last also to and from C.
! test: ranks=2
module callbacks
  use mpi_f08
  use, intrinsic :: iso_c_binding
  implicit none
  integer(MPI_ADDRESS_KIND) :: deleted = 0

  interface
    integer(c_int) function c_set_attr(comm, keyval, value) bind(C, name='MPI_Comm_set_attr')
      import
      integer(c_intptr_t), value :: comm
      integer(c_int), value :: keyval
      type(c_ptr), value :: value
    end function
    integer(c_int) function c_get_attr(comm, keyval, value, flag) bind(C, name='MPI_Comm_get_attr')
      import
      integer(c_intptr_t), value :: comm
      integer(c_int), value :: keyval
      type(c_ptr) :: value
      integer(c_int) :: flag
    end function
  end interface

contains

  subroutine check(condition, label)
    logical, intent(in) :: condition
    character(*), intent(in) :: label
    if (.not. condition) error stop label
  end subroutine

  subroutine add_state(comm, keyval, state, value, copy, flag, ierror)
    type(MPI_Comm) :: comm
    integer :: keyval, ierror
    integer(MPI_ADDRESS_KIND) :: state, value, copy
    logical :: flag
    copy = value + state
    flag = comm == MPI_COMM_WORLD
    ierror = MPI_SUCCESS
  end subroutine

  subroutine record_deletion(comm, keyval, value, state, ierror)
    type(MPI_Comm) :: comm
    integer :: keyval, ierror
    integer(MPI_ADDRESS_KIND) :: value, state
    deleted = value
    ierror = MPI_SUCCESS
  end subroutine

  subroutine append_digit(in, inout, count, type)
    type(c_ptr), value :: in, inout
    integer(MPI_COUNT_KIND) :: count
    type(MPI_Datatype) :: type
    integer, pointer :: left(:), right(:)
    call c_f_pointer(in, left, [count])
    call c_f_pointer(inout, right, [count])
    if (type == MPI_INTEGER) right = 10 * left + right
  end subroutine

  subroutine query(state, status, ierror)
    integer(MPI_ADDRESS_KIND) :: state
    type(MPI_Status) :: status
    integer :: ierror
    status%MPI_TAG = int(state)
    call MPI_Status_set_cancelled(status, .true., ierror)
  end subroutine

  subroutine release(state, ierror)
    integer(MPI_ADDRESS_KIND) :: state
    integer :: ierror
    state = 0
    ierror = MPI_SUCCESS
  end subroutine

  subroutine cancel(state, complete, ierror)
    integer(MPI_ADDRESS_KIND) :: state
    logical :: complete
    integer :: ierror
    if (.not. complete) state = state + 1
    ierror = MPI_SUCCESS
  end subroutine
end module

program conversions
  use callbacks
  implicit none
  type(MPI_Comm), parameter :: world = MPI_COMM_WORLD
  integer :: rank

  call MPI_Init()
  call MPI_Comm_rank(rank=rank, comm=world)
  call test_strings()
  call test_requests()
  call test_sentinels()
  call test_attributes()
  call test_callbacks()
  call test_types()
  call test_old_module(world%MPI_VAL)
  call MPI_Finalize()

contains

  subroutine test_strings()
    type(MPI_Info) :: info
    character(MPI_MAX_OBJECT_NAME) :: name
    character(6) :: value
    integer :: length
    logical :: flag
    call MPI_Comm_set_name(world, '  both  ')
    call MPI_Comm_get_name(world, name, length)
    call check(name == '  both' .and. length == 6, 'name')
    call MPI_Comm_set_name(world, repeat('x', len(name)))
    call MPI_Comm_get_name(world, name, length)
    call check(name == repeat('x', len(name)), 'longest name')
    call MPI_Info_create(info)
    call MPI_Info_set(info, ' key ', ' 12345 ')
    length = 3
    call MPI_Info_get_string(info, 'key', length, value, flag)
    call check(flag .and. value == '123' .and. length == 5, 'cut value')
    length = 0
    call MPI_Info_get_string(info, 'key', length, value, flag)
    call check(value == '123' .and. length == 5, 'length of a value')
    call MPI_Info_get_string(info, 'other', length, value, flag)
    call check(.not. flag .and. value == '123' .and. length == 5, 'absent value')
    call MPI_Info_free(info)
    call check(info == MPI_INFO_NULL, 'freed handle')
  end subroutine

  subroutine test_requests()
    type(MPI_Request) :: requests(300)
    integer :: index, count, indices(300)
    requests = MPI_REQUEST_NULL
    call MPI_Ibarrier(world, requests(300))
    call MPI_Waitany(300, requests, index, MPI_STATUS_IGNORE)
    call check(index == 300 .and. all(requests == MPI_REQUEST_NULL), 'index')
    call MPI_Waitany(300, requests, index, MPI_STATUS_IGNORE)
    call check(index == MPI_UNDEFINED, 'no index')
    call MPI_Ibarrier(world, requests(1))
    call MPI_Waitsome(2, requests, count, indices, MPI_STATUSES_IGNORE)
    call check(count == 1 .and. indices(1) == 1, 'indices')
  end subroutine

  subroutine test_sentinels()
    integer, volatile :: word
    integer :: size, in, out, pair(2)
    integer(MPI_ADDRESS_KIND) :: address
    type(MPI_Datatype) :: absolute
    type(MPI_Comm) :: graph
    type(c_ptr) :: detached
    logical :: weighted
    word = 5 * rank
    call MPI_Get_address(word, address)
    call MPI_Type_create_hindexed(1, [1], [address], MPI_INTEGER, absolute)
    call MPI_Type_commit(absolute)
    call MPI_Bcast(MPI_BOTTOM, 1, absolute, 1, world)
    call check(word == 5, 'bottom')
    pair = rank
    call MPI_Alltoallw(MPI_IN_PLACE, [0], [0], [MPI_DATATYPE_NULL], pair, [1, 1], [0, 4], &
                       [MPI_INTEGER, MPI_INTEGER], world)
    call check(all(pair == [0, 1]), 'in place')
    call MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0)
    call MPI_Buffer_detach(detached, size)
    call check(c_associated(detached, c_loc(MPI_BUFFER_AUTOMATIC)), 'automatic buffer')
    call MPI_Dist_graph_create_adjacent(world, 1, [1 - rank], MPI_UNWEIGHTED, 1, [1 - rank], &
                                        MPI_UNWEIGHTED, MPI_INFO_NULL, .false., graph)
    call MPI_Dist_graph_neighbors_count(graph, in, out, weighted)
    call check(.not. weighted, 'weights')
    call MPI_Neighbor_alltoallw(rank, [1], [0_8], [MPI_INTEGER], word, [1], [0_8], [MPI_INTEGER], graph)
    call check(word == 1 - rank, 'neighbours')
  end subroutine

  subroutine test_attributes()
    integer(MPI_ADDRESS_KIND), parameter :: large = 2_8**40
    integer(MPI_ADDRESS_KIND) :: value
    integer(MPI_ADDRESS_KIND), pointer :: seen
    integer, target :: own
    integer :: adding, copying, found
    type(MPI_Comm) :: copy
    type(c_ptr) :: pointer
    logical :: flag
    call MPI_Comm_create_keyval(add_state, record_deletion, adding, 2_8)
    call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, copying, 0_8)
    call MPI_Comm_set_attr(world, adding, large)
    call check(c_set_attr(int(world%MPI_VAL, 8), copying, c_loc(own)) == 0, 'set in C')
    call MPI_Comm_dup(world, copy)
    call check(c_get_attr(int(copy%MPI_VAL, 8), adding, pointer, found) == 0, 'read in C')
    call c_f_pointer(pointer, seen)
    call check(seen == large + 2, 'an integer, read in C')
    call check(c_get_attr(int(copy%MPI_VAL, 8), copying, pointer, found) == 0, 'read in C')
    call check(c_associated(pointer, c_loc(own)), 'a pointer that Fortran copied')
    call MPI_Comm_get_attr(copy, copying, value, flag)
    call check(flag .and. value == transfer(c_loc(own), value), 'a pointer, read in Fortran')
    call MPI_Comm_free(copy)
    call check(deleted == large + 2, 'deletion')
  end subroutine

  subroutine test_callbacks()
    integer(MPI_ADDRESS_KIND), volatile :: state
    integer :: digits(2), old(MPI_STATUS_SIZE)
    type(MPI_Op) :: op
    type(MPI_Request) :: request
    type(MPI_Status) :: status
    logical :: cancelled
    call MPI_Op_create_c(append_digit, .false., op)
    call MPI_Allreduce([1, 3] + rank, digits, 2_MPI_COUNT_KIND, MPI_INTEGER, op, world)
    call check(all(digits == [12, 34]), 'operation')
    state = 41
    call MPI_Grequest_start(query, release, cancel, state, request)
    call MPI_Cancel(request)
    call MPI_Grequest_complete(request)
    call MPI_Wait(request, status)
    call MPI_Test_cancelled(status, cancelled)
    call MPI_Status_f082f(status, old)
    call check(cancelled .and. old(MPI_TAG) == 42 .and. state == 0, 'generalized request')
  end subroutine

  subroutine test_types()
    complex(selected_real_kind(12)) :: numbers(2, 2)
    type(MPI_Datatype) :: type
    type(MPI_Info) :: info
    integer :: bytes, size
    logical :: truth, falsehood, flag
    character(4) :: value
    call MPI_Sizeof(numbers, bytes)
    call MPI_Type_create_f90_complex(12, MPI_UNDEFINED, type)
    call MPI_Type_size(type, size)
    call check(bytes == 16 .and. size == 16, 'sizes')
    call MPI_Abi_get_fortran_booleans(4, truth, falsehood, flag)
    call check(flag .and. truth .and. .not. falsehood, 'booleans')
    call MPI_Abi_get_fortran_info(info)
    call MPI_Info_get(info, 'mpi_real16_supported', 4, value, flag)
    call check(value == 'true', 'description of the compiler')
    call MPI_Info_free(info)
  end subroutine
end program

subroutine test_old_module(comm)
  use mpi
  use, intrinsic :: iso_c_binding
  implicit none
  integer, intent(in) :: comm
  integer :: grid, dims(2), coords(2), ierror
  logical :: periods(2)
  real, pointer :: memory(:)
  type(c_ptr) :: base
  call MPI_Cart_create(comm, 2, [2, 1], [.false., .true.], reorder=.false., comm_cart=grid, ierror=ierror)
  call MPI_Cart_get(grid, 2, dims, periods, coords, ierror)
  if (any(periods .neqv. [.false., .true.])) error stop 'logicals'
  call MPI_Alloc_mem(16_MPI_ADDRESS_KIND, MPI_INFO_NULL, base, ierror)
  call c_f_pointer(base, memory, [4])
  memory = 1.5
  call PMPI_Allreduce(MPI_IN_PLACE, memory, 4, MPI_REAL, MPI_SUM, grid, ierror)
  call MPI_F_sync_reg(memory)
  if (any(memory /= 3)) error stop 'allocated memory'
  call MPI_Free_mem(memory, ierror)
end subroutine
