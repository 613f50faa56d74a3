# Completion for bash. softhca itself knows the answers: see src/cli/commands/complete.cpp.
# shellcheck shell=bash

_softhca() {
  local answer launcher=${1/#\~\//$HOME/}
  mapfile -t answer < <("$launcher" complete -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
  COMPREPLY=("${answer[@]:1}")
  case ${answer[0]-} in
    files) compopt -o default ;;
    program*)
      if declare -F _command_offset >/dev/null; then
        _command_offset "${answer[0]#program }"
      else
        compopt -o default
      fi
      ;;
  esac
}

complete -F _softhca softhca
