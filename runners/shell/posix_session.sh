# Runs a session's cells in one `sh`, for an image that has no bash. It reports no variables, and
# `exit` loses them. src/guest/session/session_interpreter.h has the protocol.
# shellcheck shell=sh

_cloche=${_cloche_folder:-/run/cloche/session/shell}
exec < /dev/null > /dev/null 2>&1
trap : INT
echo ready > "$_cloche/up"
while :; do
  read -r _cloche_line < "$_cloche/down" || continue
  # The line is the agent's own, and is quoted for this.
  eval "$_cloche_line"
  echo $? > "$_cloche/up"
done
