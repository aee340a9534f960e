# Lets main.sh run a session's cells in one bash. src/guest/session/session_interpreter.h has the protocol.
#
# Nothing can stop a bash that has begun to exit. So after `exit`, an error under `set -e` or an
# interrupt, it writes its state to a file, and becomes a new bash that reads it.
# shellcheck shell=bash

_cloche_become_main() {
  builtin cd /run/cloche/shell && exec "$@" -a bash "$BASH" main.sh
}

[[ ${BASH_SOURCE[1]} == main.sh && $PWD == /run/cloche/shell ]] || _cloche_become_main

_cloche=${_cloche_folder:-/run/cloche/session/shell}
_cloche_hidden='@(_|_cloche*|BASH*|COMP_*|DIRSTACK|EPOCH*|EUID|FUNCNAME|GROUPS|HISTCMD|HOSTNAME'
_cloche_hidden+='|HOSTTYPE|LINENO|MACHTYPE|OPTERR|OSTYPE|PIPESTATUS|PPID|RANDOM|SECONDS|SHELLOPTS'
_cloche_hidden+='|SHLVL|SRANDOM|UID)'
_cloche_state=idle _cloche_at_exit='' _cloche_restore='' _cloche_is_seeded=''
declare -a _cloche_names
declare -A _cloche_seen

# A cell's EXIT trap runs when the cell ends, as a script's would, and must not displace ours.
trap() {
  [[ $1 == -- ]] && shift
  if (($# == 0)) || [[ $BASHPID != "$$" || $1 == -[lp]* ]]; then
    # shellcheck disable=SC2064
    builtin trap "$@"
    return
  fi
  local action=- signal
  (($# > 1)) && action=$1 && shift
  for signal; do
    # shellcheck disable=SC2064
    case ${signal^^} in
      EXIT | 0) _cloche_at_exit=${action#-} ;;
      RETURN) builtin trap -- "[[ \${FUNCNAME[0]-} == @(trap|_cloche*|) ]] || { ${action#-}"$'\n:;}' RETURN ;;
      *) builtin trap -- "$action" "$signal" || return ;;
    esac
  done
}

_cloche_list_variables() {
  local _cloche_had_extglob=-u
  shopt -q extglob && _cloche_had_extglob=-s
  shopt -s extglob
  compgen -v -X "$_cloche_hidden" >| "$_cloche/scratch"
  shopt "$_cloche_had_extglob" extglob
  mapfile -t _cloche_names < "$_cloche/scratch"
}

# Reports the variables that have changed; or with `all`, each that any cell has changed.
_cloche_note_variables() {
  local _cloche_name _cloche_text _cloche_type _cloche_mark
  _cloche_list_variables
  for _cloche_name in "${_cloche_names[@]}"; do
    _cloche_text="${_cloche_name}[*]"
    _cloche_text=${!_cloche_text}
    _cloche_mark=${_cloche_seen[$_cloche_name]}
    if [[ ${_cloche_mark:1} != "${#_cloche_text}:${_cloche_text:0:200}" ]]; then
      _cloche_seen[$_cloche_name]=${2:-+}${#_cloche_text}:${_cloche_text:0:200}
    elif [[ $1 != all || $_cloche_mark != +* ]]; then
      continue
    fi
    [[ $_cloche_name == @(_*|OLDPWD|OPTIND) ]] && continue
    _cloche_type=string
    [[ ${!_cloche_name@a} == *[aA]* ]] && _cloche_type=array
    ((${#_cloche_text} > 120)) && _cloche_text=${_cloche_text:0:117}...
    printf 'variable\0%s\0%s\0%s\0' "$_cloche_name" "$_cloche_type" "$_cloche_text"
  done
}

_cloche_end_cell() {
  _cloche_state=idle _cloche_status=$1
  set +euvx +o pipefail
  builtin trap - DEBUG ERR RETURN
  if [[ $_cloche_at_exit ]]; then
    local _cloche_action=$_cloche_at_exit
    _cloche_at_exit=''
    {
      (exit "$_cloche_status")
      eval -- "$_cloche_action"
    } < /dev/null > "$_cloche/out" 2> "$_cloche/err"
  fi
  eval "$_cloche_restore"
  _cloche_note_variables changed >> "$_cloche/notes"
}

_cloche_take_cell() {
  local _cloche_field _cloche_count
  IFS= builtin read -r -d '' _cloche_number
  IFS= builtin read -r -d '' _cloche_field
  IFS= builtin read -r -d '' _cloche_count
  _cloche_input=/dev/null _cloche_restore=''
  [[ $_cloche_field == *i* ]] && _cloche_input=$_cloche/in
  [[ $_cloche_field == *r* && ! $_cloche_is_seeded ]] && RANDOM=$SRANDOM
  for (( ; _cloche_count > 0; _cloche_count--)); do
    IFS= builtin read -r -d '' _cloche_field
    local _cloche_name=${_cloche_field%%=*}
    _cloche_restore+="unset $_cloche_name;"
    [[ -v $_cloche_name ]] &&
      _cloche_restore+="declare -g${!_cloche_name@a} $_cloche_name=${!_cloche_name@Q};"
    export -- "${_cloche_field?}"
  done
  IFS= builtin read -r -d '' _cloche_field
}

# Reports on the last cell, and waits for the next.
_cloche_turn() {
  if [[ $_cloche_state == running ]]; then
    _cloche_end_cell "$1"
    builtin echo "$_cloche_status" > "$_cloche/up"
  fi
  while _cloche_take_cell < "$_cloche/down"; ((_cloche_number == 0)); do
    _cloche_note_variables all >> "$_cloche/notes"
    builtin echo 0 > "$_cloche/up"
  done
  builtin trap '{ [[ $_cloche_state != running ]] || exit 130; } 2> /dev/null' INT
  IFS= builtin read -r -d '' _cloche_code < "$_cloche/cell"
  [[ $_cloche_code == RANDOM=* || $_cloche_code == *[^[:alnum:]_]RANDOM=* ]] && _cloche_is_seeded=yes
  _cloche_state=running OPTIND=1
}

# After an `exit` in a function, its locals still hide the globals.
_cloche_uncover_globals() (
  for _cloche_name in "${_cloche_names[@]}"; do
    while unset -v "$_cloche_name" && declare -p "$_cloche_name"; do :; done
  done
)

_cloche_start_over() {
  builtin echo stopped > "$_cloche/up"
  # A second `exit`, from the cell's EXIT trap, would really end this bash.
  # shellcheck disable=SC2317
  exit() {
    [[ $BASHPID == "$$" ]] || builtin exit "$@"
    _cloche_start_over "${1:-$_cloche_status}" > /dev/null 2>&1
  }
  _cloche_end_cell "$1"
  unset -f exit
  {
    declare -p "${_cloche_names[@]}" _cloche_seen _cloche_status
    # Only if need be, because a fork fails while a fork bomb holds every process slot.
    ((${#FUNCNAME[@]} <= 2)) || _cloche_uncover_globals
    shopt -p
    set +o
    declare -f
    declare -F
    alias -p
    umask -p
    echo "builtin cd -- ${PWD@Q} || builtin cd; OLDPWD=${OLDPWD@Q}"
  } >| "$_cloche/scratch"
  _cloche_become_main -c
}

exec < /dev/null > /dev/null 2>&1
builtin trap : INT
builtin trap '{ _cloche_start_over $?; } > /dev/null 2>&1' EXIT
if [[ -s $_cloche/scratch ]]; then
  # shellcheck source=/dev/null
  source "$_cloche/scratch"
  builtin echo "$_cloche_status" > "$_cloche/up"
else
  builtin cd -- "$OLDPWD" && unset OLDPWD
  shopt -s expand_aliases
  _cloche_note_variables changed =
  echo ready > "$_cloche/up"
fi
