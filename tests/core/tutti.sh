# `tutti info`, the checking of settings, and the manual's copy of their table.
# test:
source "$(dirname "$0")/../expect.sh"

expect 0 'Tutti *MPI 5.0*shared memory *yes*TUTTI_REPORT_LEAKS=0*' tutti info
expect 0 '*vectors *baseline*TUTTI_VECTORS=baseline*' env TUTTI_VECTORS=BASELINE tutti info
expect 0 'Usage: *' tutti --help
expect 2 "tutti: *'inof'*did you mean 'info'\\?" tutti inof
expect 2 "tutti: *did you mean '--markdown'\\?" tutti info --markdwon
expect 1 "*TUTTI_VECTORS cannot be 'axv2'; did you mean 'avx2'\\?" env TUTTI_VECTORS=axv2 tutti info
expect 1 "*TUTTI_KERNEL_COPY cannot be 'maybe'; it takes 0 or 1" env TUTTI_KERNEL_COPY=maybe tutti info
expect 1 '*did you mean TUTTI_KERNEL_COPY\?' env TUTTI_KERNELCOPY=0 tutti info
expect 0 'Tutti *' env TUTTI_{ROOT,HOME,DIR,VERSION,PREFIX,LIB,BIN,INC,PATH,FRUTTI}=/opt tutti info

expect 0 '' diff <(tutti info --markdown) <(grep '^|' "$(dirname "$0")/../../docs/settings.md")
expect 0 '' diff <(tutti info --markdown --advanced) \
    <(sed -n '/^| Variable/,$p' "$(dirname "$0")/../../docs/architecture.md")
expect 0 '*TUTTI_EAGER_LIMIT_BYTES=2048*' env TUTTI_EAGER_LIMIT_BYTES=2K tutti info
expect 1 "*TUTTI_EAGER_LIMIT_BYTES*'2Q'*" env TUTTI_EAGER_LIMIT_BYTES=2Q tutti info
