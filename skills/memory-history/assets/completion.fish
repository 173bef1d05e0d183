# Tab completion for `memory` in fish, made by `memory completion fish`.

function __memory_table
    switch $argv[1]
# TABLE
        case '*'; return 1
    end
end

function __memory_words
    set -l command memory
    set -l option
    set -l count 0
    set -l current (commandline -ct)
    for word in (commandline -opc)[2..-1]
        if string match -q -- '-*' $word
            set option
            __memory_table "$command $word" >/dev/null; and set option $word
        else if test -n "$option"
            set option
        else if test $count = 0; and __memory_table "$command $word -" >/dev/null
            set command "$command $word"
        else
            set count (math $count + 1)
        end
    end
    if string match -q -- '--*=*' "$current"
        set option (string split -- = $current)[1]
        for value in (__memory_table "$command $option" | string split -n ' ')
            test $value = /; and echo /; or echo $option=$value
        end
    else if string match -q -- '-*' "$current"
        __memory_table "$command -"
    else if test -n "$option"
        __memory_table "$command $option"
    else
        __memory_table "$command $count"; or __memory_table "$command n"
    end
end

for name in memory memory.py
    complete -c $name -e
    complete -c $name -f -n 'not contains / (__memory_words)' -a '(__memory_words | string split -n " ")'
end
