! Commands and their arguments lose their blanks, and each row of the array is one command's list.
! test: ranks=2
program spawn
  use mpi_f08
  implicit none
  character(4096) :: commands(2)
  character(8) :: arguments(2, 3), word
  integer :: rank, sum
  type(MPI_Comm) :: parent, children

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_get_parent(parent)
  if (parent == MPI_COMM_NULL) then
    call get_command_argument(0, commands(1))
    commands(2) = commands(1)
    arguments(1, :) = [character(8) :: ' a b', '', 'unused']
    arguments(2, :) = [character(8) :: 'one', 'two', '']
    call MPI_Comm_spawn_multiple(2, commands, arguments, [1, 1], [MPI_INFO_NULL, MPI_INFO_NULL], 0, &
                                 MPI_COMM_WORLD, children, MPI_ERRCODES_IGNORE)
    call MPI_Allreduce(0, sum, 1, MPI_INTEGER, MPI_SUM, children)
    if (sum /= 3) error stop 'number of arguments'
    call MPI_Comm_disconnect(children)
  else
    call get_command_argument(rank + 1, word)
    if (word /= merge('a b', 'two', rank == 0)) error stop 'argument'
    call MPI_Allreduce(command_argument_count(), sum, 1, MPI_INTEGER, MPI_SUM, parent)
    call MPI_Comm_disconnect(parent)
  end if
  call MPI_Finalize()
end program
