# Tab completion for `memory` in bash, made by `memory completion bash`.

_memory_table() {
  case $1 in
# TABLE
    *) return 1 ;;
  esac
}

_memory() {
  local command=memory option= count=0 word reply= current=${COMP_WORDS[COMP_CWORD]}
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    if [[ $word == = ]]; then continue  # bash splits --option=value in three
    elif [[ $word == -* ]]; then option=; _memory_table "$command $word" && option=$word
    elif [[ $option ]]; then option=
    elif ((count == 0)) && _memory_table "$command $word -"; then command="$command $word"
    else count=$((count + 1))
    fi
  done
  [[ $current == = ]] && current=
  if [[ $current == -* ]]; then _memory_table "$command -"
  elif [[ $option ]]; then _memory_table "$command $option"
  else _memory_table "$command $count" || _memory_table "$command n" || reply=
  fi
  COMPREPLY=()
  if [[ $reply == / ]]; then compopt -o default 2>/dev/null
  else for word in $reply; do [[ $word == "$current"* ]] && COMPREPLY+=("$word"); done
  fi
  return 0
}

complete -F _memory memory memory.py
