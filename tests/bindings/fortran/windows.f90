! One-sided calls take array sections, and a window may still be there at the end.
! test: ranks=2
program windows
  use mpi_f08
  use, intrinsic :: iso_c_binding
  implicit none
  integer, pointer, asynchronous :: exposed(:)
  integer, asynchronous :: grid(2, 3)
  integer :: rank
  integer(MPI_ADDRESS_KIND) :: base, unit
  logical :: flag
  type(c_ptr) :: memory
  type(MPI_Win) :: win

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Win_allocate(12_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, memory, win)
  call MPI_Win_get_attr(win, MPI_WIN_BASE, base, flag)
  call MPI_Win_get_attr(win, MPI_WIN_DISP_UNIT, unit, flag)
  if (base /= transfer(memory, base) .or. unit /= 4) error stop 'attributes'

  call c_f_pointer(memory, exposed, [3])
  exposed = [10, 20, 30]
  grid(1, :) = [1, 2, 3]
  call MPI_Win_fence(0, win)
  call MPI_Get_accumulate(grid(1, :), 3, MPI_INTEGER, grid(2, 3:1:-1), 3, MPI_INTEGER, 1 - rank, &
                          0_MPI_ADDRESS_KIND, 3, MPI_INTEGER, MPI_SUM, win)
  call MPI_Win_fence(0, win)
  if (any(exposed /= [11, 22, 33]) .or. any(grid(2, :) /= [30, 20, 10])) error stop 'accumulate'
  call MPI_Finalize()
end program
