source ./session.sh; while :; do while _cloche_turn $?; do eval -- "$_cloche_code" < "$_cloche_input" > "$_cloche/out" 2> "$_cloche/err"; done; done
# Bash counts a cell's lines from that of the `eval`, so all is on the first. Under this file's name,
# $0 and BASH_SOURCE are those of a single run. The outer loop is for a cell's stray `break`.
