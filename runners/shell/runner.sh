# Holds a real `bash main.sh` just before it opens the script, as its BASH_ENV.
# src/guest/exec/interpreter.h describes the steps.
# shellcheck shell=bash

unset BASH_ENV
printf ! >&4
read -r -N 1 -u 3 _job
if [[ $_job == + ]]; then
  mapfile -d '' _job < /run/cloche/job
  set -- "${_job[@]:2:_job[1]}"
  if ((${#_job[@]} > $# + 2)); then export -- "${_job[@]:$#+2}"; fi
fi
unset _job
RANDOM=$SRANDOM SECONDS=0
exec 3<&- 4>&-
