# compile.sh SOURCE [COMMAND...]: compiles the source to wire::kCompiledProgram, and then becomes the
# command. A compiler's messages are shown only if it fails, or there is no command.
# The variables of options are lists, and `in_new_folder` calls the functions that seem unused.
# shellcheck shell=sh disable=SC2086,SC2317

source=$1 program=/var/tmp/main
shift

need() {
  command -v "$1" > /dev/null && return
  echo "cloche: cannot run $1: the image does not have it; use the image grading" >&2
  exit 127
}

# Java wants a public class in a file of its name. The program starts in Main, if there is one.
compile_java() {
  name=$(sed -nE 's,(//|^\s*/?\*).*,,; s/.*\bpublic +((final|abstract) +)?(class|record|enum|interface) +(\w+).*/\4/p' "$source" | head -n 1)
  cp "$source" "$work/${name:=Main}.java"
  quick='-J-XX:TieredStopAtLevel=1 -J-XX:+UseSerialGC -J-XX:-UsePerfData'
  (cd "$work" && javac $quick -encoding UTF-8 -d classes "$name.java") || return
  class=$(cd "$work/classes" && { find . -name Main.class; find . -name "$name.class"; } | head -n 1)
  [ -n "$class" ] || { echo "there is no class to start in; name it Main, or make it public"; return 1; }
  class=${class#./}
  jar $quick --create --no-compress --file $program --main-class "$(echo "${class%.class}" | tr / .)" -C "$work/classes" .
}

# The image grading has the standard library compiled already, and lists it in this file.
compile_go() {
  packages=/usr/local/lib/go-importcfg
  [ -e $packages ] || { GOCACHE=$work go build -o $program "$source"; return; }
  set -- /usr/lib/go/pkg/tool/*
  "$1/compile" -p main -importcfg $packages -o "$work/main.a" "$source" &&
    "$1/link" -s -importcfg $packages -o $program "$work/main.a"
}

# The images' precompiled bits/stdc++.h needs these options for C++.
compile() {
  case $source in
    *.c) need gcc && gcc -O2 -pthread ${CFLAGS-} "$source" -o $program -lm ;;
    *.cpp) need g++ && g++ -std=c++17 -O2 -pthread ${CXXFLAGS-} "$source" -o $program ;;
    *.rs) need rustc && rustc --edition 2021 -O ${RUSTFLAGS-} "$source" -o $program ;;
    *.java) need javac && in_new_folder compile_java ;;
    *.go) need go && in_new_folder compile_go ;;
  esac
}

in_new_folder() {
  work=$(mktemp -d) && trap 'rm -rf "$work"' EXIT && "$@"
}

[ $# != 0 ] || { compile >&2; exit; }
messages=$(compile 2>&1 < /dev/null) && exec "$@"
status=$?
printf '%s\n' "$messages" >&2
exit $status
