! A profiler's own specific procedure sees a non-blocking call, and can pass its section on.
! test: ranks=1
module counter
  integer :: seen = 0
end module

subroutine MPI_Isend_f08ts(buf, count, datatype, dest, tag, comm, request, ierror)
  use mpi_f08, original => MPI_Isend_f08ts
  use counter
  type(*), dimension(..), intent(in), asynchronous :: buf
  integer, intent(in) :: count, dest, tag
  type(MPI_Datatype), intent(in) :: datatype
  type(MPI_Comm), intent(in) :: comm
  type(MPI_Request), intent(out) :: request
  integer, optional, intent(out) :: ierror
  seen = size(buf)
  call PMPI_Isend(buf, count, datatype, dest, tag, comm, request, ierror)
end subroutine

program profiling
  use mpi_f08
  use counter
  implicit none
  integer, asynchronous :: grid(2, 3) = reshape([1, 2, 3, 4, 5, 6], [2, 3])
  integer :: row(3)
  type(MPI_Request) :: request
  call MPI_Init()
  call MPI_Isend(grid(2, :), 3, MPI_INTEGER, 0, 0, MPI_COMM_SELF, request)
  call MPI_Recv(row, 3, MPI_INTEGER, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE)
  call MPI_Wait(request, MPI_STATUS_IGNORE)
  if (seen /= 3 .or. any(row /= [2, 4, 6])) error stop 'profiler'
  call MPI_Finalize()
end program
