# Completion for fish. softhca itself knows the answers: see src/cli/commands/complete.cpp.

function __softhca_complete
    set -l current (commandline --cut-at-cursor --current-token)
    set -l words (commandline --cut-at-cursor --current-process --tokenize) "$current"
    set -l launcher (string replace --regex '^~/' "$HOME/" -- $words[1])
    set -l answer ($launcher complete -- $words[2..-1] 2>/dev/null)
    switch "$answer[1]"
        case words
            string join \n -- $answer[2..-1]
        case files
            __fish_complete_path "$current"
        case 'program *'
            set -l first (math (string split ' ' $answer[1])[2] + 1)
            complete --do-complete (string join ' ' -- $words[$first..-1])
    end
end

complete --command softhca --no-files --arguments '(__softhca_complete)'
