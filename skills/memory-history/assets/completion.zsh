# Tab completion for `memory` in zsh, made by `memory completion zsh`.

_memory_table() {
  case $1 in
# TABLE
    *) return 1 ;;
  esac
}

_memory() {
  local command=memory option= count=0 word reply=
  for word in "${(@)words[2,CURRENT-1]}"; do
    if [[ $word == -* ]]; then option=; _memory_table "$command $word" && option=$word
    elif [[ -n $option ]]; then option=
    elif ((count == 0)) && _memory_table "$command $word -"; then command="$command $word"
    else count=$((count + 1))
    fi
  done
  if compset -P 1 '--*='; then _memory_table "$command ${IPREFIX%=}" || reply=
  elif [[ $PREFIX == -* ]]; then _memory_table "$command -"
  elif [[ -n $option ]]; then _memory_table "$command $option"
  else _memory_table "$command $count" || _memory_table "$command n" || reply=
  fi
  if [[ $reply == / ]]; then _files; else compadd -- ${=reply}; fi
}

(($+functions[compdef])) || { autoload -Uz compinit && compinit; }
compdef _memory memory memory.py
