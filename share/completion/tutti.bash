# Completion of mpiexec and tutti for bash, and for zsh after `autoload bashcompinit; bashcompinit`.
# The words come from each program's --help.

_tutti_set_completions() {
    # shellcheck disable=SC2207
    COMPREPLY=($(compgen "$@" -- "${COMP_WORDS[COMP_CWORD]}"))
}

# Sets `values` to how many words follow an option, given the lines of the help that name options.
_tutti_count_values() {
    local line name=${1#-}
    line=$(grep -E -m1 -- " --?${name#-}(,| |\$)" <<<"$2")
    values=$(tr ' ' '\n' <<<"$line" | grep -c '^[^-]')
}

_tutti_mpiexec() {
    local options word=1 values
    options=$("${COMP_WORDS[0]}" --help 2>/dev/null | grep '^  -')
    while ((word < COMP_CWORD)) && [[ ${COMP_WORDS[word]} == -* ]]; do
        _tutti_count_values "${COMP_WORDS[word]}" "$options"
        word=$((word + values + 1))
    done
    COMPREPLY=()
    if ((word != COMP_CWORD)); then
        return
    elif [[ ${COMP_WORDS[word]} == -* ]]; then
        _tutti_set_completions -W "$(grep -oE ' -[-A-Za-z]+' <<<"$options")"
    elif [[ ${COMP_WORDS[word]} != */* ]]; then
        _tutti_set_completions -c
    fi
}

_tutti() {
    local commands
    commands=$("${COMP_WORDS[0]}" --help 2>/dev/null | grep '^  tutti ')
    COMPREPLY=()
    if ((COMP_CWORD == 1)); then
        _tutti_set_completions -W "$(cut -d' ' -f4 <<<"$commands") --help --version"
    elif [[ ${COMP_WORDS[1]} == run && $COMP_CWORD == 2 && ${COMP_WORDS[2]} != */* ]]; then
        _tutti_set_completions -c
    elif [[ ${COMP_WORDS[COMP_CWORD]} == -* ]]; then
        _tutti_set_completions -W "$(grep -F " tutti ${COMP_WORDS[1]} " <<<"$commands" | grep -oE -- '--[-a-z]+')"
    fi
}

complete -o default -F _tutti_mpiexec mpiexec mpirun mpiexec.tutti mpirun.tutti
complete -o default -F _tutti tutti
