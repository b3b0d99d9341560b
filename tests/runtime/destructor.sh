# A plug-in that initializes MPI on first use finalizes it in its destructor: at exit, or when unloaded.
# test: threaded
# test: windows quick arg=plugin.dll
source "$(dirname "$0")/../expect.sh"
loader=("$TEST_HELPERS/plugin_loader" "$TEST_HELPERS/${1-libplugin.so}")
finalized='finalized 1'
four_times="*$finalized*$finalized*$finalized*$finalized*"

for launch in '' 'mpiexec -n 1'; do
    expect 0 $'leaving main\n'"$finalized" $launch "${loader[@]}"
    expect 0 "$finalized"$'\nleaving main' $launch "${loader[@]}" close
done
export TUTTI_PROGRESS_THREAD=1 # which only a window across hosts starts
for hosts in 0 2; do
    TUTTI_PRETEND_HOSTS=$hosts TUTTI_NETWORK=tcp expect 0 "$four_times" mpiexec -n 4 "${loader[@]}"
    TUTTI_PRETEND_HOSTS=$hosts TUTTI_NETWORK=tcp expect 0 "$four_times" mpiexec -n 4 "${loader[@]}" close
done
