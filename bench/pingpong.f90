! The round trips that fortran.c times.

subroutine through_mpif_h(rank, value) bind(C)
  use, intrinsic :: iso_c_binding, only: c_int, c_int64_t
  include 'mpif.h'
  integer(c_int), value :: rank
  integer(c_int64_t) :: value(1)
  integer :: ierror
  if (rank == 0) call MPI_Send(value, 1, MPI_INTEGER8, 1, 0, MPI_COMM_WORLD, ierror)
  call MPI_Recv(value, 1, MPI_INTEGER8, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, ierror)
  if (rank == 1) call MPI_Send(value, 1, MPI_INTEGER8, 0, 0, MPI_COMM_WORLD, ierror)
end subroutine

subroutine through_mpi(rank, value) bind(C)
  use, intrinsic :: iso_c_binding, only: c_int, c_int64_t
  use mpi
  integer(c_int), value :: rank
  integer(c_int64_t) :: value(1)
  integer :: ierror
  if (rank == 0) call MPI_Send(value, 1, MPI_INTEGER8, 1, 0, MPI_COMM_WORLD, ierror)
  call MPI_Recv(value, 1, MPI_INTEGER8, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, ierror)
  if (rank == 1) call MPI_Send(value, 1, MPI_INTEGER8, 0, 0, MPI_COMM_WORLD, ierror)
end subroutine

subroutine through_mpi_f08(rank, value) bind(C)
  use, intrinsic :: iso_c_binding, only: c_int, c_int64_t
  use mpi_f08
  integer(c_int), value :: rank
  integer(c_int64_t) :: value(1)
  integer :: ierror
  if (rank == 0) call MPI_Send(value, 1, MPI_INTEGER8, 1, 0, MPI_COMM_WORLD, ierror)
  call MPI_Recv(value, 1, MPI_INTEGER8, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, ierror)
  if (rank == 1) call MPI_Send(value, 1, MPI_INTEGER8, 0, 0, MPI_COMM_WORLD, ierror)
end subroutine
