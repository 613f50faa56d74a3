#compdef softhca
# Completion for zsh. softhca itself knows the answers: see src/cli/commands/complete.cpp.

local -a answer
answer=("${(@f)$(${words[1]/#\~\//$HOME/} complete -- "${(@)words[2,CURRENT]}" 2>/dev/null)}")
case $answer[1] in
  words) compadd -- $answer[2,-1] ;;
  files) _files ;;
  program*)
    local -i skipped=${answer[1]#program }
    shift skipped words
    (( CURRENT -= skipped ))
    _normal
    ;;
esac
